//! Replies of the text protocol.

use std::fmt;

use anyhow::{Context, Result};
use mysql_common::io::ReadMysqlExt;

use super::channel::Channel;

pub const OK: u8 = 0x00;
pub const EOF: u8 = 0xFE;
pub const ERR: u8 = 0xFF;
const NULL: u8 = 0xFB;

/// A row can start with the same byte as an EOF packet, but is then at least nine bytes long.
pub fn is_eof(payload: &[u8]) -> bool {
    payload.first() == Some(&EOF) && payload.len() < 9
}

pub type Row = Vec<Option<String>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Ok { affected_rows: u64 },
    Rows(Vec<Row>),
    Error(ServerError),
}

impl Reply {
    /// The rows, of which an OK reply has none.
    pub fn rows(self) -> Result<Vec<Row>, ServerError> {
        match self {
            Self::Ok { .. } => Ok(Vec::new()),
            Self::Rows(rows) => Ok(rows),
            Self::Error(error) => Err(error),
        }
    }

    /// The first column of the first row.
    pub fn value(self) -> Result<String> {
        let first = self.rows()?.into_iter().flatten().next();
        first.flatten().context("the reply holds no value")
    }

    pub fn error_code(&self) -> Option<u16> {
        match self {
            Self::Error(error) => Some(error.code),
            _ => None,
        }
    }

    pub(crate) fn read(channel: &mut Channel) -> Result<Self> {
        let first = channel.read_packet()?;
        match first.split_first().context("empty reply")? {
            (&OK, mut rest) => {
                return Ok(Self::Ok {
                    affected_rows: rest.read_lenenc_int()?,
                });
            }
            (&ERR, _) => return Ok(Self::Error(ServerError::parse(&first))),
            _ => {}
        }
        let mut rows = Vec::new();
        let mut past_columns = false;
        loop {
            let packet = channel.read_packet()?;
            if packet.first() == Some(&ERR) {
                return Ok(Self::Error(ServerError::parse(&packet)));
            }
            match (is_eof(&packet), past_columns) {
                (true, true) => return Ok(Self::Rows(rows)),
                (true, false) => past_columns = true,
                (false, true) => rows.push(parse_row(&packet)?),
                (false, false) => {}
            }
        }
    }
}

fn parse_row(mut payload: &[u8]) -> Result<Row> {
    let mut row = Row::new();
    while let Some((&first, rest)) = payload.split_first() {
        if first == NULL {
            row.push(None);
            payload = rest;
        } else {
            let length = payload.read_lenenc_int()? as usize;
            let text = payload.split_off(..length).context("truncated row")?;
            row.push(Some(String::from_utf8_lossy(text).into_owned()));
        }
    }
    Ok(row)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerError {
    pub code: u16,
    pub message: String,
}

impl ServerError {
    pub(crate) fn parse(payload: &[u8]) -> Self {
        let (code, text) = match payload {
            // An error sent in place of the greeting has no SQL state.
            [_, low, high, b'#', _, _, _, _, _, text @ ..] | [_, low, high, text @ ..] => {
                (u16::from_le_bytes([*low, *high]), text)
            }
            _ => (0, &b"truncated error packet"[..]),
        };
        Self {
            code,
            message: String::from_utf8_lossy(text).into_owned(),
        }
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "error {}: {}", self.code, self.message)
    }
}

impl std::error::Error for ServerError {}
