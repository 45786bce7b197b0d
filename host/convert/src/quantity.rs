//! Kubernetes' quantities. Unlike shoal's sizes, `G` is a power of ten and `m` a thousandth.

use shoal_model::Size;

use crate::field::Field;
use crate::location::Result;
use crate::output::Output;

const MIB: f64 = 1_048_576.0;
/// The largest amount accepted, which matches the limit on shoal's own counts.
const MAX: f64 = MIB * MIB;

pub(crate) fn parse(text: &str) -> Result<f64, String> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = |units: &[&str]| {
        units.iter().zip(1..).find(|(it, _)| **it == &text[digits.len()..]).map(|(_, power)| power)
    };
    let amount = digits.parse::<f64>().ok().and_then(|number| match () {
        () if digits == text => Some(number),
        () if let Some(power) = power(&["m", "u", "n"]) => Some(number / 1000_f64.powi(power)),
        () if let Some(power) = power(&["k", "M", "G", "T", "P", "E"]) => {
            Some(number * 1000_f64.powi(power))
        }
        () => Some(number * 1024_f64.powi(power(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])?)),
    });
    let amount = amount.filter(|amount| amount.is_finite() && *amount >= 0.0);
    amount.ok_or_else(|| format!("{text:?} is not a quantity; write it like 4, 500m or 8Gi"))
}

/// A whole number. A fraction is rounded down, with a note.
pub(crate) fn take_whole_number(field: &Field<'_>, out: &mut Output) -> Result<u64> {
    let (count, is_exact) = in_units(field, 1.0)?;
    if !is_exact {
        out.note(field, format!("rounded down to {count}"));
    }
    Ok(count)
}

/// Bytes as one of shoal's sizes, rounded down to MiB.
pub(crate) fn take_size(field: &Field<'_>) -> Result<String> {
    match in_units(field, MIB)? {
        (0, false) => Err(field.fault("is less than 1Mi; give it a unit, as in 8Gi")),
        (mib, _) => Ok(Size { mib }.to_string()),
    }
}

fn in_units(field: &Field<'_>, unit: f64) -> Result<(u64, bool)> {
    let amount = field.number(parse)?.unwrap_or(0.0) / unit;
    if amount > MAX {
        return Err(field.fault("is more than any host has; check its unit"));
    }
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "checked above")]
    Ok((amount as u64, amount.fract() == 0.0))
}
