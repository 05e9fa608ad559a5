//! A filter as SQL, with a value that compares as the caller's did.

use super::catalog::Column;
use super::link::Link;
use super::request::Filter;
use super::{Coercibility, Error, Kind, Result, Text, Value, quote};

/// `column` is None if the caller cannot see it, which the server will report.
pub fn condition(link: &mut Link, filter: &Filter, column: Option<&Column>) -> Result<String> {
    let (name, operator) = (quote::name(&filter.column), filter.operator);
    let is_pattern = operator.ends_with("LIKE");
    let problem = column.and_then(|column| match is_pattern {
        true => problem_as_pattern(&filter.value),
        false if filter.varies => {
            problem(&filter.value, column).or(problem_unless_constant(&filter.value, column))
        }
        false => problem(&filter.value, column),
    });
    let unknown = Column::default();
    let column = column.unwrap_or(&unknown);
    if let Some(problem) = problem {
        let reason = format!("{name} cannot be compared with {problem}; CAST it");
        return Err(Error::argument(reason));
    }
    let value = match &filter.value {
        Value::Null => "NULL".into(),
        Value::Truth(truth) => truth.to_string(),
        // A pattern keeps the zeros that ZEROFILL puts in front.
        Value::Exact(digits) | Value::Year(digits) if is_pattern => quote::string("ascii", digits),
        Value::Exact(digits) | Value::Year(digits) => String::from_utf8_lossy(digits).into_owned(),
        Value::Real(number) => format!("{number:e}"),
        Value::String(text) => typed(link, text, column, is_pattern)?,
    };
    Ok(format!("{name} {operator} {value}"))
}

/// What the value is, if no literal is sure to compare as it does.
fn problem(value: &Value, column: &Column) -> Option<&'static str> {
    let is_time = column.data_type == "time";
    let kind = match value {
        Value::String(text) => text.kind,
        Value::Year(_) if column.has_date() || is_time => return Some("a YEAR"),
        _ => return None,
    };
    match kind {
        // The server would supply the current date, which each session has for itself.
        Kind::Time if column.has_date() || column.data_type == "year" => Some("a TIME"),
        Kind::Date | Kind::Datetime if is_time => Some("a date"),
        Kind::Geometry if !column.is_spatial() => Some("a geometry"),
        Kind::Cast(name) if column.is_numeric() => Some(name),
        Kind::Member if column.is_numeric() => Some("an ENUM or a SET"),
        Kind::PerhapsHexadecimal if column.is_numeric() || is_time => {
            Some("a computed binary string")
        }
        _ => None,
    }
}

/// The servers convert a constant to the column's type, and compare anything else as it is.
fn problem_unless_constant(value: &Value, column: &Column) -> Option<&'static str> {
    let is_full_year = |digits: &[u8]| digits.len() == 4 && digits > &b"1900"[..];
    let differs = match (value, &*column.data_type) {
        (Value::Null | Value::Year(_), _) => false,
        (Value::Exact(digits) | Value::String(Text { bytes: digits, .. }), "year") => {
            !is_full_year(digits)
        }
        (_, "year") => true,
        (Value::String(text), "time") => !text.bytes.contains(&b':'),
        (Value::String(text), "json") if !text.charset.starts_with("utf8") => true,
        (Value::String(text), _) => {
            matches!(text.kind, Kind::Date | Kind::Time | Kind::Datetime) && !column.has_date()
        }
        _ => false,
    };
    differs.then_some("a value of another type that is not a constant")
}

/// What the value is, if we do not have the text that the server would make of it.
fn problem_as_pattern(value: &Value) -> Option<&'static str> {
    match value {
        Value::Real(_) => Some("a floating-point pattern"),
        Value::String(text) if text.kind == Kind::Geometry => Some("a geometry"),
        _ => None,
    }
}

fn typed(link: &mut Link, text: &Text, column: &Column, is_pattern: bool) -> Result<String> {
    match text.kind {
        Kind::Date => moment("DATE", &text.bytes),
        Kind::Time => moment("TIME", &text.bytes),
        Kind::Datetime => moment("TIMESTAMP", &text.bytes),
        Kind::Hexadecimal => Ok(quote::hexadecimal(&text.bytes)),
        Kind::Cast(name) => {
            let printed = quote::string(&text.charset, &text.bytes);
            Ok(format!("CAST({printed} AS {name})"))
        }
        Kind::Plain | Kind::PerhapsHexadecimal | Kind::Member | Kind::Geometry => {
            collated(link, text, column, is_pattern)
        }
    }
}

fn moment(keyword: &str, printed: &[u8]) -> Result<String> {
    if !(printed.iter()).all(|byte| byte.is_ascii_digit() || b"-:. ".contains(byte)) {
        return Err(Error::argument("a date or time is not in decimal digits"));
    }
    Ok(format!("{keyword}'{}'", String::from_utf8_lossy(printed)))
}

fn collated(link: &mut Link, text: &Text, column: &Column, is_pattern: bool) -> Result<String> {
    let literal = quote::string(&text.charset, &text.bytes);
    let with_collation = format!("{literal} COLLATE {}", quote::name(&text.collation));
    let prevails = match text.coercibility {
        Coercibility::Explicit => true,
        // Bytes are compared, and they need not be valid text.
        _ if column.is_binary() => return Ok(quote::string("binary", &text.bytes)),
        // A number or a date has no collation to impose on a pattern.
        _ if column.charset.is_empty() => {
            is_pattern && column.data_type != "json" && text.charset != "binary"
        }
        Coercibility::Implicit if text.collation != column.collation => {
            outweighs(link, &with_collation, column)?
        }
        _ => false,
    };
    Ok(if prevails { with_collation } else { literal })
}

/// Whether the value's collation wins over the column's, between equals. Two variables are such
/// equals, so the server applies its own rules, and gives its own error if neither wins.
fn outweighs(link: &mut Link, value: &str, column: &Column) -> Result<bool> {
    let (empty, collation) = (
        quote::string(&column.charset, &[]),
        quote::name(&column.collation),
    );
    link.execute(&format!(
        "SET @column = {empty} COLLATE {collation}, @filter = {value}"
    ))?;
    let verdict = link.value(
        "SELECT COLLATION(CONCAT(@column, @filter)) <> COLLATION(@column) \
         FROM DUAL WHERE (@column = @filter) IS NOT NULL",
    )?;
    Ok(verdict.as_deref() == Some(b"1"))
}
