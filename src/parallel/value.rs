//! An argument's value, with all that decides how it compares.

#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    pub value: Value,
    /// It may differ from row to row of the caller's statement.
    pub varies: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    /// Beside MySQL's JSON it is no mere number.
    Truth(bool),
    /// An integer or a decimal, as the server prints it.
    Exact(Vec<u8>),
    /// Printed likewise. Beside a date it is no mere number.
    Year(Vec<u8>),
    Real(f64),
    String(Text),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Text {
    pub bytes: Vec<u8>,
    pub kind: Kind,
    /// Both are names that the server gave.
    pub charset: String,
    pub collation: String,
    pub coercibility: Coercibility,
}

/// What the server had before it made a string of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// A literal such as `0x1F` or `b'1'`, which is a number beside a number.
    Hexadecimal,
    /// The result of an expression that may hand one on.
    PerhapsHexadecimal,
    /// Of an ENUM or a SET, whose number is lost.
    Member,
    Geometry,
    Date,
    Time,
    Datetime,
    /// Of the type with this name in SQL.
    Cast(&'static str),
}

/// Whose collation counts when a string meets a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coercibility {
    /// Its own, by a COLLATE clause.
    Explicit,
    /// The server weighs the two, as for another column.
    Implicit,
    /// The column's, as for a literal.
    Coercible,
}
