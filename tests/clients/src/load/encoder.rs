//! Turns a statement into a packet: a query, or the execution of a prepared statement.

use std::io::Write;

use anyhow::{Context, Result, bail};
use mysql_common::constants::{ColumnType, Command};

use super::Statement;
use crate::ServerError;
use crate::wire::{Channel, HEADER, OK, frame, is_eof};

#[derive(Default)]
pub struct Encoder {
    /// Each prepared text, with its statement id on each connection.
    prepared: Vec<(String, Vec<u32>)>,
    packet: Vec<u8>,
}

impl Encoder {
    pub fn prepare(&mut self, sql: &str, channels: &mut [Channel]) -> Result<()> {
        let ids = channels.iter_mut().map(|channel| prepare(channel, sql));
        let ids = ids.collect::<Result<_>>().context(sql.to_owned())?;
        self.prepared.push((sql.into(), ids));
        Ok(())
    }

    pub fn encode(&mut self, statement: &Statement, connection: usize) -> Result<&[u8]> {
        let Statement { sql, values, .. } = statement;
        let packet = &mut self.packet;
        packet.clear();
        packet.extend([0; HEADER]);
        match self.prepared.iter().find(|(text, _)| text == sql) {
            Some((_, ids)) => write_execute(ids[connection], values, packet),
            None => write_query(sql, values, packet)?,
        }
        // The length's top byte doubles as the sequence number, zero.
        let length = (packet.len() - HEADER) as u32;
        packet[..HEADER].copy_from_slice(&length.to_le_bytes());
        Ok(packet)
    }
}

fn prepare(channel: &mut Channel, sql: &str) -> Result<u32> {
    let request = [&[Command::COM_STMT_PREPARE as u8], sql.as_bytes()].concat();
    channel.write(&channel.pack(frame(0, &request))?)?;
    let reply = channel.read_packet()?;
    if reply.len() < 9 || reply[0] != OK {
        bail!(ServerError::parse(&reply));
    }
    // The definitions of the parameters and of the columns follow, where there are any.
    for count in [&reply[7..9], &reply[5..7]] {
        while count != [0, 0] && !is_eof(&channel.read_packet()?) {}
    }
    Ok(u32::from_le_bytes(reply[1..5].try_into()?))
}

fn write_query(mut sql: &str, values: &[u32], packet: &mut Vec<u8>) -> Result<()> {
    packet.push(Command::COM_QUERY as u8);
    for value in values {
        let (before, after) = sql.split_once('?').context("a value has no `?`")?;
        write!(packet, "{before}{value}")?;
        sql = after;
    }
    packet.extend(sql.as_bytes());
    Ok(())
}

fn write_execute(id: u32, values: &[u32], packet: &mut Vec<u8>) {
    const NO_CURSOR: u8 = 0;
    const ITERATIONS: u32 = 1;
    const TYPES_FOLLOW: u8 = 1;
    const SIGNED_BIGINT: [u8; 2] = [ColumnType::MYSQL_TYPE_LONGLONG as u8, 0];
    packet.push(Command::COM_STMT_EXECUTE as u8);
    packet.extend(id.to_le_bytes());
    packet.push(NO_CURSOR);
    packet.extend(ITERATIONS.to_le_bytes());
    if !values.is_empty() {
        let null_bitmap = values.len().div_ceil(8);
        packet.resize(packet.len() + null_bitmap, 0);
        packet.push(TYPES_FOLLOW);
        packet.extend(values.iter().flat_map(|_| SIGNED_BIGINT));
        packet.extend(values.iter().flat_map(|&it| i64::from(it).to_le_bytes()));
    }
}
