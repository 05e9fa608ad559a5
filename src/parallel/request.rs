//! A function's arguments, checked. Nothing here is SQL yet.

use super::{Argument, Error, Result, Value};

const MAX_NAME_CHARACTERS: usize = 64;

#[rustfmt::skip]
const OPERATORS: [&str; 12] = [
    "=", "<>", "!=", "<", "<=", ">", ">=", "<=>", "LIKE", "NOT LIKE", "IS", "IS NOT",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    Count,
    Sum,
    Min,
    Max,
}

impl Aggregate {
    pub fn function(self) -> &'static str {
        match self {
            Self::Count => "parallel_count",
            Self::Sum => "parallel_sum",
            Self::Min => "parallel_min",
            Self::Max => "parallel_max",
        }
    }

    /// The arguments before the filters.
    fn leading_arguments(self) -> usize {
        if self == Self::Count { 1 } else { 2 }
    }

    pub fn check_argument_count(self, count: usize) -> Result<()> {
        let for_filters = count.checked_sub(self.leading_arguments());
        if for_filters.is_some_and(|count| count.is_multiple_of(3)) {
            return Ok(());
        }
        let column = if self == Self::Count { "" } else { ", column" };
        // The server cuts the message of a function's `init` at 80 characters.
        Err(Error::argument(format!(
            "give 'schema.table'{column}[, column, operator, value]..."
        )))
    }
}

#[derive(Debug, PartialEq)]
pub struct Filter {
    pub column: String,
    pub operator: &'static str,
    pub value: Value,
    pub varies: bool,
}

#[derive(Debug, PartialEq)]
pub struct Request {
    pub aggregate: Aggregate,
    pub schema: String,
    pub table: String,
    /// None for a count.
    pub column: Option<String>,
    pub filters: Vec<Filter>,
}

impl Request {
    /// `decode` converts from the named character set, or fails if the bytes are not valid in it.
    pub fn parse(
        aggregate: Aggregate,
        arguments: &[Argument],
        decode: impl Fn(&str, &[u8]) -> Option<String>,
    ) -> Result<Self> {
        aggregate.check_argument_count(arguments.len())?;
        let text = |argument: &Argument, what: &str| {
            let text = match &argument.value {
                Value::String(text) => decode(&text.charset, &text.bytes),
                _ => None,
            };
            text.ok_or_else(|| Error::argument(format!("{what} must be a valid string")))
        };
        let column = |name| checked_name(text(name, "a column's name")?);
        let filter = |triple| {
            let [name, operator, Argument { value, varies }]: &[Argument; 3] = triple;
            let operator = operator_named(&text(operator, "an operator")?)?;
            check_value(operator, value)?;
            Ok(Filter {
                column: column(name)?,
                operator,
                value: value.clone(),
                varies: *varies,
            })
        };
        let (leading, filters) = arguments.split_at(aggregate.leading_arguments());
        let (schema, table) = qualified_name(&text(&leading[0], "the table's name")?)?;
        Ok(Self {
            aggregate,
            schema,
            table,
            column: leading.get(1).map(column).transpose()?,
            filters: (filters.as_chunks().0.iter().map(filter)).collect::<Result<_>>()?,
        })
    }

    pub fn is_bare_count(&self) -> bool {
        self.aggregate == Aggregate::Count && self.filters.is_empty()
    }
}

fn operator_named(text: &str) -> Result<&'static str> {
    let known = OPERATORS.iter().find(|it| it.eq_ignore_ascii_case(text));
    known.copied().ok_or_else(|| {
        let all = OPERATORS.join(", ");
        Error::argument(format!("unknown operator '{text:.40}'; use one of {all}"))
    })
}

fn check_value(operator: &str, value: &Value) -> Result<()> {
    let is_digits = |part: &[u8]| !part.is_empty() && part.iter().all(u8::is_ascii_digit);
    let problem = match value {
        Value::Null => return Ok(()),
        _ if operator.starts_with("IS") => "IS and IS NOT take only NULL",
        Value::Exact(number) | Value::Year(number) => {
            let unsigned = number.strip_prefix(b"-").unwrap_or(number);
            if unsigned.splitn(2, |&byte| byte == b'.').all(is_digits) {
                return Ok(());
            }
            "a number is not in decimal digits"
        }
        Value::Real(number) if !number.is_finite() => "a number is not finite",
        Value::Truth(_) | Value::Real(_) | Value::String(_) => return Ok(()),
    };
    Err(Error::argument(problem))
}

/// The servers' own rules, which also keep a name within their buffers.
fn checked_name(name: String) -> Result<String> {
    let is_allowed = |character| ('\u{1}'..='\u{FFFF}').contains(&character);
    let has_right_length = (1..=MAX_NAME_CHARACTERS).contains(&name.chars().count());
    if has_right_length && name.chars().all(is_allowed) && !name.ends_with(' ') {
        Ok(name)
    } else {
        Err(Error::argument(format!("'{name:.80}' cannot be a name")))
    }
}

fn qualified_name(text: &str) -> Result<(String, String)> {
    let parts = || {
        let (schema, rest) = first_part(text)?;
        let (table, rest) = first_part(rest.strip_prefix('.')?)?;
        rest.is_empty().then_some((schema, table))
    };
    let (schema, table) = parts()
        .ok_or_else(|| Error::argument(format!("'{text:.140}' is not of the form schema.table")))?;
    Ok((checked_name(schema)?, checked_name(table)?))
}

/// A name in backquotes, or else all up to the first dot; and what follows it.
fn first_part(text: &str) -> Option<(String, &str)> {
    let Some(mut rest) = text.strip_prefix('`') else {
        let (name, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
        return Some((name.into(), rest));
    };
    let mut name = String::new();
    loop {
        let (piece, after) = rest.split_once('`')?;
        name += piece;
        match after.strip_prefix('`') {
            Some(after_doubled) => rest = after_doubled,
            None => return Some((name, after)),
        }
        name.push('`');
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::parallel::{Coercibility, Kind, Text};

    fn string(text: &str) -> Value {
        Value::String(Text {
            bytes: text.into(),
            kind: Kind::Plain,
            charset: "utf8mb4".into(),
            collation: "utf8mb4_bin".into(),
            coercibility: Coercibility::Coercible,
        })
    }

    fn count(values: &[Value]) -> Result<Request> {
        let constant = |value| Argument {
            value,
            varies: false,
        };
        let arguments = Vec::from_iter(values.iter().cloned().map(constant));
        let decode = |_: &str, bytes: &[u8]| String::from_utf8(bytes.into()).ok();
        Request::parse(Aggregate::Count, &arguments, decode)
    }

    #[test]
    fn a_table_has_two_parts_which_may_be_quoted() {
        let parts = |text| count(&[string(text)]).map(|it| [it.schema, it.table]);
        assert_eq!(parts("shop.orders").unwrap(), ["shop", "orders"]);
        assert_eq!(parts("`a.b`.`c``d`").unwrap(), ["a.b", "c`d"]);
        assert_eq!(parts("a.b` c").unwrap(), ["a", "b` c"]);
        let long = format!("a.{}", "é".repeat(65));
        for text in [
            "t", "a.", ".b", "a.b.c", "`a.b", "`a`b.c", "a.`b`c", "a.b\0", "a.b ", &long,
        ] {
            assert!(parts(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_listed_operators_and_plain_numbers_pass() {
        let filter =
            |operator, value| count(&[string("a.b"), string("c"), string(operator), value]);
        let exact = |text: &str| Value::Exact(text.into());
        let request = filter("not like", string("x")).unwrap();
        assert_eq!(request.filters[0].operator, "NOT LIKE");
        assert!(filter("<", exact("-1.50")).is_ok());
        assert!(filter("IS NOT", Value::Null).is_ok());
        for (operator, value) in [
            ("= 1 OR 1 =", exact("1")),
            ("IS", exact("1")),
            ("=", exact("1 OR 1")),
            ("=", exact("--1")),
            ("=", exact("1.2.3")),
            ("=", exact("")),
            ("=", Value::Real(f64::NAN)),
        ] {
            assert!(filter(operator, value.clone()).is_err(), "{value:?}");
        }
        assert!(count(&[]).is_err());
        assert!(count(&[Value::Null]).is_err());
        assert!(count(&[string("a.b"), string("c")]).is_err());
    }
}
