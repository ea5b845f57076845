//! Files as people save them: in any Unicode encoding that has a byte-order mark, as YAML or JSON.

use std::io::Read;

use serde_json::Value;

/// Never quotes the file, which may hold credentials.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TextError {
    #[error("it is not text; save it as UTF-8")]
    Encoding,
    #[error("it is not valid YAML or JSON{}", .0.map(|line| format!(" (line {line})")).unwrap_or_default())]
    Syntax(Option<u64>),
}

pub fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let mut text = String::new();
    let mut reader =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    reader.read_to_string(&mut text).map_err(|_| TextError::Encoding)?;
    // The signs of UTF-16 that has no mark, or has been cut short.
    if text.contains('\0') || text.ends_with(char::REPLACEMENT_CHARACTER) {
        Err(TextError::Encoding)
    } else {
        Ok(text)
    }
}

/// The documents that are not empty, with the items of a `List` in its place.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>, TextError> {
    let text = decode(bytes)?;
    let all: Vec<Value> = match serde_json::Deserializer::from_str(&text).into_iter().collect() {
        Ok(all) => all,
        Err(_) => serde_saphyr::from_multiple(&text)
            .map_err(|error| TextError::Syntax(error.location().map(|at| at.line())))?,
    };
    let unlisted = |mut document: Value| match document.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        _ => vec![document],
    };
    Ok(all.into_iter().filter(|document| !document.is_null()).flat_map(unlisted).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_documents() {
        let forms = [
            "# Two\n---\nname: é\n---\n---\nname: b\n...\n",
            "{\n\t\"name\": \"é\"\n}\n{\"name\": \"b\"}\n",
            "kind: List\nitems:\n- name: é\n- {\"name\": \"b\"}",
        ];
        for text in forms.into_iter().flat_map(|text| [text.to_owned(), text.replace('\n', "\r\n")]) {
            let marked = format!("\u{feff}{text}");
            let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
            for bytes in
                [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), marked.clone().into(), Vec::from(text)]
            {
                assert_eq!(documents(&bytes), Ok(vec![json!({"name": "é"}), json!({"name": "b"})]));
            }
        }
    }

    #[test]
    fn what_is_not_text_is_refused() {
        for bytes in [&b"a: \xe9"[..], b"a\0:\0", b"\xff\xfea\0b"] {
            assert_eq!(documents(bytes), Err(TextError::Encoding));
        }
        assert_eq!(documents(b"a: 1\nb: c: secret\n"), Err(TextError::Syntax(Some(2))));
    }
}
