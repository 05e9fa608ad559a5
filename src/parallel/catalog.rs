//! What `information_schema` tells the caller about the table.

use super::link::Link;
use super::query::Query;
use super::{Error, Request, Result, codes, quote};

const ATTEMPTS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub data_type: String,
    pub precision: u32,
    /// Both are empty unless the column holds text.
    pub charset: String,
    pub collation: String,
}

impl Column {
    pub fn is_any_of(&self, types: &[&str]) -> bool {
        types.contains(&&*self.data_type)
    }

    pub fn is_integer(&self) -> bool {
        self.is_any_of(&["tinyint", "smallint", "mediumint", "int", "bigint"])
    }

    pub fn is_numeric(&self) -> bool {
        self.is_integer() || self.is_any_of(&["decimal", "float", "double", "bit", "year"])
    }

    pub fn has_date(&self) -> bool {
        self.is_any_of(&["date", "datetime", "timestamp"])
    }

    pub fn is_spatial(&self) -> bool {
        let shapes = ["geometry", "point", "linestring", "polygon", "collection"];
        shapes.iter().any(|shape| self.data_type.ends_with(shape))
    }

    pub fn is_short_text(&self) -> bool {
        self.is_any_of(&["char", "varchar"])
    }

    pub fn is_short_binary(&self) -> bool {
        self.is_any_of(&["binary", "varbinary"])
    }

    pub fn is_binary(&self) -> bool {
        self.is_short_binary() || self.data_type.ends_with("blob")
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub engine: String,
    /// Those on which the caller has some privilege.
    columns: Vec<Column>,
}

impl Table {
    /// Fails for anything but a base table.
    pub fn describe(link: &mut Link, request: &Request) -> Result<Self> {
        // The catalog leaves out a table whose lock it cannot get in time, with only a warning.
        for _ in 0..ATTEMPTS {
            let table = Self::look_up(link, request)?;
            if !table.engine.is_empty() && !table.columns.is_empty() {
                return Ok(table);
            }
            // The server waits for the lock, or says as much as this caller may learn.
            let query = Query::new(link, request, &Self::default())?;
            link.value(&query.probe(&[]))?;
        }
        Err(not_a_base_table(request, ""))
    }

    fn look_up(link: &mut Link, request: &Request) -> Result<Self> {
        let found = select(link, request, "table_type, engine", "tables", "")?;
        let refusal = |what: &str| Err(not_a_base_table(request, what));
        let [[kind, engine]] = &found[..] else {
            return Ok(Self::default());
        };
        if kind != "BASE TABLE" {
            return refusal(&format!(" ({kind})"));
        }
        // Its tables show each session something else.
        if engine == "PERFORMANCE_SCHEMA" {
            return refusal(&format!(" ({engine})"));
        }
        let fields =
            "column_name, data_type, numeric_precision, character_set_name, collation_name";
        let column = |[name, data_type, precision, charset, collation]: [String; 5]| Column {
            name,
            data_type,
            precision: precision.parse().unwrap_or(0),
            charset,
            collation,
        };
        let columns = select(
            link,
            request,
            fields,
            "columns",
            "ORDER BY ordinal_position",
        )?;
        Ok(Self {
            engine: engine.clone(),
            columns: columns.into_iter().map(column).collect(),
        })
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        let name = name.to_lowercase();
        let mut matches = (self.columns.iter()).filter(|it| it.name.to_lowercase() == name);
        matches.next().filter(|_| matches.next().is_none())
    }

    /// The primary key's leading columns that are indexed whole and ascending, and whether that is
    /// all of them.
    pub fn primary_key(&self, link: &mut Link, request: &Request) -> Result<(Vec<Column>, bool)> {
        let fields = "seq_in_index, column_name, sub_part, collation";
        let rest = "AND index_name = 'PRIMARY' ORDER BY seq_in_index";
        let parts = select(link, request, fields, "statistics", rest)?;
        let usable = |([place, name, prefix, direction], expected): (&[String; 4], u32)| {
            let is_usable = place.parse() == Ok(expected) && prefix.is_empty() && direction == "A";
            self.column(name).filter(|_| is_usable).cloned()
        };
        let columns: Vec<_> = parts.iter().zip(1..).map_while(usable).collect();
        let is_whole = columns.len() == parts.len();
        Ok((columns, is_whole))
    }
}

fn not_a_base_table(request: &Request, what: &str) -> Error {
    let Request { schema, table, .. } = request;
    let reason = format!("'{schema}.{table}' is not an ordinary base table{what}");
    Error::new(codes::NOT_A_BASE_TABLE, reason)
}

fn select<const N: usize>(
    link: &mut Link,
    request: &Request,
    fields: &str,
    view: &str,
    rest: &str,
) -> Result<Vec<[String; N]>> {
    let rows = link.rows(&format!(
        "SELECT {fields} FROM information_schema.{view} \
         WHERE table_schema = {} AND table_name = {} {rest}",
        quote::text(&request.schema),
        quote::text(&request.table),
    ))?;
    let misshapen = |_| Error::internal(format!("cannot read information_schema.{view}"));
    let fixed = |row: Vec<String>| row.try_into().map_err(misshapen);
    rows.into_iter().map(fixed).collect()
}
