//! Ranges of the primary key, and how one is cut in two.
//!
//! A range fixes the key's first columns and spans some values of the next. Once that column has a
//! single value left, it is fixed too and the one after it is spanned. So the conditions never
//! need an OR, and both ends are rows that exist in the snapshot, however sparse the key.

use super::catalog::Column;
use super::key::{self, KeyValue};
use super::link::Link;
use super::plan::Split;
use super::query::{self, Query};
use super::{Result, quote};

#[derive(Clone, Debug)]
pub struct Range {
    fixed: Vec<KeyValue>,
    first: KeyValue,
    last: KeyValue,
    /// The side that it took at each cut. Sorting by this puts ranges in key order.
    pub path: Vec<bool>,
}

#[cfg(all(test, not(loom)))]
impl Range {
    pub fn at(path: &[bool]) -> Self {
        Self {
            fixed: Vec::new(),
            first: KeyValue::Integer(0),
            last: KeyValue::Integer(0),
            path: path.into(),
        }
    }
}

/// Every link that it is given must be in the same snapshot.
#[derive(Clone, Copy)]
pub struct Cutter<'a> {
    pub query: &'a Query,
    pub split: &'a Split,
}

impl Cutter<'_> {
    /// None if the table is empty.
    pub fn whole_table(self, link: &mut Link) -> Result<Option<Range>> {
        self.span(link, Vec::new(), Vec::new())
    }

    pub fn conditions(self, range: &Range) -> Vec<String> {
        let column = self.column_after(&range.fixed);
        let name = quote::name(&column.name);
        let (first, last) = (range.first.literal(column), range.last.literal(column));
        // The optimizer reads BETWEEN as `=` if its ends are equal in their own collation, which
        // is not the column's.
        let within = match column.is_short_text() {
            true => format!("{name} >= {first} AND {name} <= {last}"),
            false => format!("{name} BETWEEN {first} AND {last}"),
        };
        self.equalities(&range.fixed).chain([within]).collect()
    }

    pub fn exceeds(self, link: &mut Link, range: &Range, grain: u64) -> Result<bool> {
        let key = &self.split.key;
        let is_unique = key.is_whole && range.fixed.len() + 1 == key.columns.len();
        if let (KeyValue::Integer(first), KeyValue::Integer(last)) = (&range.first, &range.last)
            && is_unique
            && last - first < i128::from(grain)
        {
            return Ok(false);
        }
        Ok(self.query.estimate(link, &self.conditions(range))? > grain)
    }

    /// Two ranges that hold the same rows between them, or None if it cannot be cut.
    pub fn cut(self, link: &mut Link, range: &Range) -> Result<Option<[Range; 2]>> {
        if range.first != range.last
            && let Some(halves) = self.cut_between_values(link, range)?
        {
            return Ok(Some(halves));
        }
        let mut fixed = range.fixed.clone();
        fixed.push(range.first.clone());
        // A collation can make different bytes one value, so the server is asked.
        if fixed.len() == self.split.key.columns.len()
            || self.next_after(link, range, &range.first)?.is_some()
        {
            return Ok(None);
        }
        match self.span(link, fixed, range.path.clone())? {
            Some(narrower) => self.cut(link, &narrower),
            None => Ok(None),
        }
    }

    fn cut_between_values(self, link: &mut Link, range: &Range) -> Result<Option<[Range; 2]>> {
        for guess in key::guesses(self.column_after(&range.fixed), &range.first, &range.last) {
            if let Some(halves) = self.cut_before(link, range, &guess)? {
                return Ok(Some(halves));
            }
        }
        // The collation defeats our guesses. Counting rows off always works, but reads them twice.
        let within = [(">", &range.first), ("<=", &range.last)];
        let further = format!("LIMIT 1 OFFSET {}", self.split.fine_grain);
        let counted = self.seek(link, &range.fixed, &within, &further)?;
        self.cut_before(link, range, counted.as_ref().unwrap_or(&range.last))
    }

    fn cut_before(
        self,
        link: &mut Link,
        range: &Range,
        at: &KeyValue,
    ) -> Result<Option<[Range; 2]>> {
        let below = [(">=", &range.first), ("<", at)];
        let Some(end) = self.seek(link, &range.fixed, &below, "DESC LIMIT 1")? else {
            return Ok(None);
        };
        let Some(start) = self.next_after(link, range, &end)? else {
            return Ok(None);
        };
        let (mut lower, mut upper) = (range.clone(), range.clone());
        (lower.last, upper.first) = (end, start);
        lower.path.push(false);
        upper.path.push(true);
        Ok(Some([lower, upper]))
    }

    fn next_after(
        self,
        link: &mut Link,
        range: &Range,
        value: &KeyValue,
    ) -> Result<Option<KeyValue>> {
        let above = [(">", value), ("<=", &range.last)];
        self.seek(link, &range.fixed, &above, "LIMIT 1")
    }

    fn span(self, link: &mut Link, fixed: Vec<KeyValue>, path: Vec<bool>) -> Result<Option<Range>> {
        let first = self.seek(link, &fixed, &[], "LIMIT 1")?;
        let last = self.seek(link, &fixed, &[], "DESC LIMIT 1")?;
        Ok(first.zip(last).map(|(first, last)| Range {
            fixed,
            first,
            last,
            path,
        }))
    }

    /// One value of the column after the fixed ones. `pick` follows `ORDER BY` that column.
    fn seek(
        self,
        link: &mut Link,
        fixed: &[KeyValue],
        bounds: &[(&str, &KeyValue)],
        pick: &str,
    ) -> Result<Option<KeyValue>> {
        let column = self.column_after(fixed);
        let name = quote::name(&column.name);
        let bounds = bounds
            .iter()
            .map(|(operator, value)| compare(column, operator, value));
        let conditions: Vec<_> = self.equalities(fixed).chain(bounds).collect();
        let found = link.value(&format!(
            "SELECT {} FROM {} FORCE INDEX (PRIMARY){} ORDER BY {name} {pick}",
            query::as_bytes(&name),
            self.query.table,
            query::where_all(&conditions),
        ))?;
        found
            .map(|bytes| KeyValue::parse(column, bytes))
            .transpose()
    }

    fn equalities(&self, fixed: &[KeyValue]) -> impl Iterator<Item = String> {
        let columns = self.split.key.columns.iter();
        (columns.zip(fixed)).map(|(column, value)| compare(column, "=", value))
    }

    fn column_after(&self, fixed: &[KeyValue]) -> &Column {
        &self.split.key.columns[fixed.len()]
    }
}

fn compare(column: &Column, operator: &str, value: &KeyValue) -> String {
    let (name, literal) = (quote::name(&column.name), value.literal(column));
    format!("{name} {operator} {literal}")
}
