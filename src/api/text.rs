//! Files as people save them: in any Unicode encoding that has a byte-order mark, as YAML or JSON.

use std::borrow::Cow;

use serde_json::Value;

/// Never quotes the file, which may hold credentials.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TextError {
    #[error("it is not text; save it as UTF-8")]
    Encoding,
    #[error("it is not valid YAML or JSON{}; correct it, and save it as UTF-8", .0.map(|line| format!(" (line {line})")).unwrap_or_default())]
    Syntax(Option<u64>),
}

pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { Err(TextError::Encoding) } else { Ok(text) }
}

/// The documents that are not empty, with the items of a `List` in its place.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>, TextError> {
    let text = decode(bytes)?;
    // JSON objects may follow each other with no `---`, which YAML does not allow.
    let mut objects = serde_json::Deserializer::from_str(&text).into_iter();
    let mut all: Vec<Value> = objects.by_ref().map_while(Result::ok).map(Value::Object).collect();
    // With no object before it, the offset has skipped the first line's indentation.
    let (json, yaml) = text.split_at(if all.is_empty() { 0 } else { objects.byte_offset() });
    let line = |at: serde_saphyr::Location| at.line() + json.matches('\n').count() as u64;
    all.extend(
        serde_saphyr::from_multiple::<Value>(yaml)
            .map_err(|error| TextError::Syntax(error.location().map(line)))?,
    );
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
            "{\"name\": \"é\"}\n---\n{name: b}\n",
            "  name: é\n---\n\"name\": b",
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
        for bytes in [&b"a: \xe9"[..], b"\xff\xfea\0b"] {
            assert_eq!(documents(bytes), Err(TextError::Encoding));
        }
        assert_eq!(documents(b"{}\n{}\n---\nb: c: secret\n"), Err(TextError::Syntax(Some(4))));
        assert_eq!(documents(b"a\0:\0"), Err(TextError::Syntax(Some(1))));
        assert_eq!(documents(b"a: 1\nb: c: secret\n"), Err(TextError::Syntax(Some(2))));
    }
}
