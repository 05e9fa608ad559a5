//! The statements that read the table.

use super::catalog::{Column, Table};
use super::link::Link;
use super::request::Filter;
use super::{Aggregate, Dialect, Error, Request, Result, filter, quote};

pub struct Query {
    pub table: String,
    /// None for a count.
    aggregate: Option<String>,
    gives_text: bool,
    gives_float: bool,
    filters: Vec<String>,
}

/// How the optimizer would read the table.
pub struct Access {
    /// Whether it reads the clustered index, as opposed to another or none.
    pub is_clustered: bool,
    pub rows: u64,
    pub partitions: u64,
}

impl Query {
    pub fn new(link: &mut Link, request: &Request, table: &Table) -> Result<Self> {
        let function = match request.aggregate {
            Aggregate::Count => "COUNT",
            Aggregate::Sum => "SUM",
            Aggregate::Min => "MIN",
            Aggregate::Max => "MAX",
        };
        let name = request.column.as_deref();
        let column = name.and_then(|name| table.column(name));
        let condition = |it: &Filter| filter::condition(link, it, table.column(&it.column));
        Ok(Self {
            table: [&request.schema, &request.table]
                .map(|part| quote::name(part))
                .join("."),
            aggregate: name.map(|name| format!("{function}({})", quote::name(name))),
            gives_text: request.aggregate != Aggregate::Sum
                && column.is_some_and(|column| !column.charset.is_empty()),
            gives_float: request.aggregate != Aggregate::Sum
                && column.is_some_and(|column| column.data_type == "float"),
            filters: request
                .filters
                .iter()
                .map(condition)
                .collect::<Result<_>>()?,
        })
    }

    /// The whole call in one statement. Text comes back in `charset`.
    pub fn plain(&self, charset: &str) -> String {
        let result = match &self.aggregate {
            Some(aggregate) if self.gives_text => converted(aggregate, charset),
            // MySQL would cast it with a double's digits, unless it is a column's value.
            Some(aggregate) if self.gives_float => {
                let inner = self.select(&format!("{aggregate} AS answer"), "", &[]);
                return format!("SELECT {} FROM ({inner}) AS plain", as_bytes("answer"));
            }
            _ => self.result(),
        };
        self.select(&result, "", &[])
    }

    /// The part of the answer that lies in a range. Text comes back in the column's character set.
    pub fn partial(&self, range: &[String]) -> String {
        self.select(&self.result(), " FORCE INDEX (PRIMARY)", range)
    }

    /// Reads nothing, but needs every privilege that the scan does, and opens the table.
    pub fn probe(&self, key: &[Column]) -> String {
        let mention = |column: &Column| format!("{} IS NOT NULL", quote::name(&column.name));
        let mentions: Vec<_> = key.iter().map(mention).collect();
        self.select(&self.result(), "", &mentions) + " LIMIT 0"
    }

    pub fn plain_access(&self, link: &mut Link) -> Result<Access> {
        explain(link, &self.select(&self.result(), "", &[]))
    }

    /// About twice the truth for a large range, and never more than half the table.
    pub fn estimate(&self, link: &mut Link, range: &[String]) -> Result<u64> {
        // With FORCE INDEX, MySQL would not look into the index.
        Ok(explain(link, &self.select("1", " USE INDEX (PRIMARY)", range))?.rows)
    }

    fn result(&self) -> String {
        self.aggregate
            .as_deref()
            .map_or("COUNT(*)".into(), as_bytes)
    }

    /// The filters come first: the range's conditions hold for every row that the index gives, so
    /// it is cheapest to test them last.
    fn select(&self, result: &str, hint: &str, range: &[String]) -> String {
        let conditions = where_all(&[&self.filters, range].concat());
        format!("SELECT {result} FROM {}{hint}{conditions}", self.table)
    }
}

/// As the server would print it, and safe from any conversion on the way to us.
pub fn as_bytes(expression: &str) -> String {
    format!("CAST({expression} AS BINARY)")
}

pub fn converted(text: &str, charset: &str) -> String {
    as_bytes(&format!("CONVERT({text} USING {charset})"))
}

pub fn where_all(conditions: &[String]) -> String {
    match conditions {
        [] => String::new(),
        _ => format!(" WHERE {}", conditions.join(" AND ")),
    }
}

fn explain(link: &mut Link, select: &str) -> Result<Access> {
    let explain = match link.dialect {
        Dialect::MariaDb => "EXPLAIN PARTITIONS",
        Dialect::MySql => "EXPLAIN FORMAT=TRADITIONAL",
    };
    let plan = link.rows(&format!("{explain} {select}"))?;
    let Some([_, _, _, partitions, method, _, index, _, _, rows, ..]) =
        plan.first().map(|it| &it[..])
    else {
        return Err(Error::internal("cannot read the server's plan"));
    };
    Ok(Access {
        is_clustered: method == "ALL" || index == "PRIMARY",
        rows: rows.parse().unwrap_or(0),
        partitions: partitions.split(',').count() as u64,
    })
}
