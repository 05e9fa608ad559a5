//! Combines the ranges' answers into the one that the plain statement gives.

use num_bigint::{BigInt, Sign};

use super::catalog::{Column, Table};
use super::link::Link;
use super::{Aggregate, Call, Cell, Error, Result, query, quote};

/// The servers allow a sum 22 more digits than its column, and 65 in all. Beyond that they clip.
const MAX_SUMMED_DIGITS: u32 = 65 - 22;

pub enum Merge {
    Add,
    Pick { order: Order, is_least: bool },
}

pub enum Order {
    Numeric,
    /// Also right for dates, which are printed at a fixed width.
    Bytewise,
    /// Only the server knows it.
    Collated(Column),
}

impl Merge {
    /// None where the answer depends on the order of the rows, as a sum of doubles does, or where
    /// we do not know how the server compares.
    pub fn choose(call: Call, link: &mut Link, table: &Table) -> Result<Option<Self>> {
        let Some(name) = &call.request.column else {
            return Ok(Some(Self::Add));
        };
        let Some(column) = table.column(name) else {
            return Ok(None);
        };
        let is_number = column.is_integer() || column.data_type == "decimal";
        if call.request.aggregate == Aggregate::Sum {
            return Ok((is_number && column.precision <= MAX_SUMMED_DIGITS).then_some(Self::Add));
        }
        let order = match &*column.data_type {
            _ if is_number => Order::Numeric,
            _ if column.is_short_text() => Order::Collated(column.clone()),
            "binary" | "varbinary" | "date" | "datetime" => Order::Bytewise,
            "timestamp" if never_turns_back(&call.settings.time_zone, link)? => Order::Bytewise,
            _ => return Ok(None),
        };
        let is_least = call.request.aggregate == Aggregate::Min;
        Ok(Some(Self::Pick { order, is_least }))
    }

    /// `partials` are in key order, so that among equal values the first wins, as in a plain scan.
    pub fn finish(&self, partials: Vec<Vec<u8>>, link: &mut Link, charset: &str) -> Result<Cell> {
        let Self::Pick { order, is_least } = self else {
            return sum(&partials);
        };
        let mut partials = partials.into_iter();
        let Some(mut best) = partials.next() else {
            return Ok(None);
        };
        for other in partials {
            let (low, high) = if *is_least {
                (&other, &best)
            } else {
                (&best, &other)
            };
            if low != high && order.is_less(low, high, link)? {
                best = other;
            }
        }
        let Order::Collated(column) = order else {
            return Ok(Some(best));
        };
        let text = quote::string(&column.charset, &best);
        link.value(&format!("SELECT {}", query::converted(&text, charset)))
    }
}

impl Order {
    fn is_less(&self, left: &[u8], right: &[u8], link: &mut Link) -> Result<bool> {
        match self {
            Self::Numeric => {
                let (left, right) = (Decimal::parse(left)?, Decimal::parse(right)?);
                Ok(left.units < left.alike(right)?)
            }
            Self::Bytewise => Ok(left < right),
            Self::Collated(column) => {
                let [left, right] = [left, right].map(|it| quote::string(&column.charset, it));
                let collation = quote::name(&column.collation);
                let verdict =
                    link.value(&format!("SELECT {left} COLLATE {collation} < {right}"))?;
                Ok(verdict.as_deref() == Some(b"1"))
            }
        }
    }
}

/// Where clocks are put back, local times are not in the order of the instants.
fn never_turns_back(time_zone: &str, link: &mut Link) -> Result<bool> {
    Ok(match time_zone {
        "SYSTEM" => link.value("SELECT @@system_time_zone")?.as_deref() == Some(b"UTC"),
        _ => time_zone == "UTC" || time_zone.starts_with(['+', '-']),
    })
}

fn sum(partials: &[Vec<u8>]) -> Result<Cell> {
    let Some((first, others)) = partials.split_first() else {
        return Ok(None);
    };
    let mut total = Decimal::parse(first)?;
    for other in others {
        let units = total.alike(Decimal::parse(other)?)?;
        total.units += units;
    }
    Ok(Some(total.print().into_bytes()))
}

struct Decimal {
    units: BigInt,
    /// Digits after the point.
    scale: usize,
}

impl Decimal {
    fn parse(text: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(text);
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let units = format!("{whole}{fraction}").parse();
        Ok(Self {
            units: units.map_err(|_| Error::internal("a range's answer is not a number"))?,
            scale: fraction.len(),
        })
    }

    /// The other's units, which must be of the same size as ours.
    fn alike(&self, other: Self) -> Result<BigInt> {
        let units = (self.scale == other.scale).then_some(other.units);
        units.ok_or_else(|| Error::internal("the ranges' answers differ in scale"))
    }

    fn print(&self) -> String {
        let sign = if self.units.sign() == Sign::Minus {
            "-"
        } else {
            ""
        };
        let digits = format!("{:01$}", self.units.magnitude(), self.scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - self.scale);
        let point = if self.scale > 0 { "." } else { "" };
        format!("{sign}{whole}{point}{fraction}")
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn total(partials: &[&str]) -> Result<Option<String>> {
        let partials: Vec<_> = partials.iter().map(|it| it.as_bytes().into()).collect();
        Ok(sum(&partials)?.map(|text| String::from_utf8(text).unwrap()))
    }

    #[test]
    fn sums_are_exact_and_keep_their_scale() {
        let huge = "9".repeat(60);
        for (partials, expected) in [
            (&["1", "2", "-7"][..], "-4"),
            (&["0.10", "-0.15"], "-0.05"),
            (&["-1.50", "1.50"], "0.00"),
            (&[&huge, "1"], &format!("1{}", "0".repeat(60))),
        ] {
            assert_eq!(total(partials).unwrap().unwrap(), expected);
        }
        assert_eq!(total(&[]), Ok(None));
        assert!(total(&["1.0", "1.00"]).is_err());
        assert!(total(&["1e10"]).is_err());
    }
}
