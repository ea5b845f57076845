//! Kubernetes quantities, in exact integers.

/// The value rounded up to a whole number, such as 1536 for `1.5Ki`.
pub fn parse(text: &str) -> Option<u128> {
    parse_thousandths(text).map(|thousandths| thousandths.div_ceil(1000))
}

pub fn show(whole: u64) -> String {
    show_thousandths(u128::from(whole) * 1000)
}

/// The shortest exact form, such as `250m`, `3` or `1536Mi`.
pub fn show_thousandths(thousandths: u128) -> String {
    if !thousandths.is_multiple_of(1000) {
        return format!("{thousandths}m");
    }
    let whole = thousandths / 1000;
    let units = [
        (1 << 40, "Ti"),
        (1 << 30, "Gi"),
        (1 << 20, "Mi"),
        (1_000_000_000, "G"),
        (1_000_000, "M"),
        (1 << 10, "Ki"),
    ];
    let (size, unit) =
        units.into_iter().find(|(size, _)| whole > 0 && whole.is_multiple_of(*size)).unwrap_or((1, ""));
    format!("{}{unit}", whole / size)
}

/// Rounded up.
pub fn parse_thousandths(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let rank =
        |suffixes: [&str; 6]| (1..).zip(suffixes).find(|(_, known)| *known == suffix).map(|(rank, _)| rank);
    let twos = rank(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map_or(0, |rank: i32| rank * 10);
    let tens = match suffix {
        _ if twos > 0 => 0,
        "" => 0,
        "m" => -3,
        "u" => -6,
        "n" => -9,
        _ => match rank(["k", "M", "G", "T", "P", "E"]) {
            Some(rank) => rank * 3,
            None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
        },
    };
    let tens = i32::checked_add(tens, 3)?.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let (value, scale) = (digits.checked_mul(1 << twos)?, 10u128.checked_pow(tens.unsigned_abs())?);
    if tens < 0 { Some(value.div_ceil(scale)) } else { value.checked_mul(scale) }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn every_notation_is_exact() {
        let cases = [
            ("12", 12),
            ("1.5Ki", 1536),
            ("1Ei", 1 << 60),
            ("2G", 2_000_000_000),
            ("1e3", 1000),
            ("1500m", 2),
            ("1E", 10u128.pow(18)),
        ];
        for (text, value) in cases {
            assert_eq!(parse(text), Some(value), "{text}");
        }
        for text in ["", "Gi", "-1", "1.2.3", "1GB", "1e999"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
