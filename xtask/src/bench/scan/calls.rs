//! The calls that are timed, each beside its plain statement.

/// A column, an operator and a literal.
type Filter = [&'static str; 3];

pub struct Call {
    pub title: &'static str,
    pub table: &'static str,
    function: &'static str,
    filter: Option<Filter>,
    /// Whether the target for the gain applies.
    pub must_gain: bool,
}

const PAID: Option<Filter> = Some(["status", "=", "'paid'"]);

const fn call(
    title: &'static str,
    table: &'static str,
    function: &'static str,
    filter: Option<Filter>,
) -> Call {
    Call {
        title,
        table,
        function,
        filter,
        must_gain: false,
    }
}

pub const EVEN: Call = Call {
    must_gain: true,
    ..call("filtered SUM, even keys", "even", "sum", PAID)
};
pub const SKEWED: Call = Call {
    must_gain: true,
    ..call("filtered SUM, skewed keys", "skewed", "sum", PAID)
};

#[rustfmt::skip]
pub const ALL: &[Call] = &[
    EVEN,
    SKEWED,
    call("SUM, integer filter", "even", "sum", Some(["customer", "<", "5000"])),
    call("COUNT(*)", "even", "count", None),
    call("MAX", "even", "max", None),
    call("filtered SUM, string key (a tenth)", "textual", "sum", PAID),
    call("filtered SUM, composite key (a tenth)", "composite", "sum", PAID),
    call("SUM, selective index (a tenth)", "indexed", "sum", Some(["customer", "=", "7"])),
    call("filtered SUM, 1,000 rows", "small", "sum", PAID),
];

impl Call {
    pub fn plain(&self) -> String {
        let column = if self.function == "count" {
            "*"
        } else {
            "total"
        };
        let filter = self
            .filter
            .map(|filter| format!(" WHERE {}", filter.join(" ")));
        format!(
            "SELECT {}({column}) FROM {}{}",
            self.function,
            self.table,
            filter.unwrap_or_default()
        )
    }

    pub fn parallel(&self) -> String {
        let column = if self.function == "count" {
            ""
        } else {
            ", 'total'"
        };
        let filter = self
            .filter
            .map(|[name, operator, value]| format!(", '{name}', '{operator}', {value}"));
        format!(
            "SELECT parallel_{}('test.{}'{column}{})",
            self.function,
            self.table,
            filter.unwrap_or_default()
        )
    }
}
