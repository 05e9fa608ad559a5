//! From a request's bytes to its shape: the user, the schema, and the text without literals,
//! comments and the length of value lists. An execute has the shape of its prepare.
//!
//! Operators keep shape ids in their option files, so the same statement must get the same id in
//! every release.
#![forbid(unsafe_code)]

mod frames;
mod packets;
#[cfg(all(test, not(loom)))]
mod tests;
mod text;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use twox_hash::XxHash64;

use frames::{Frame, Inflater};
use packets::{Packet, Packets};
pub use text::MOST_SHOWN;
use text::Text;

/// The most of a request that counts towards its shape.
pub const MOST_READ: usize = 4096;
/// What a prepare that is read so far has of its text, after the header and the command.
const MOST_PREPARED_TEXT: usize = MOST_READ - 5;
/// For each connection. Executes of the oldest beyond that have no shape.
const MOST_PREPARED: usize = 1024;
/// How MariaDB's clients name the statement that they have just prepared.
const LAST_PREPARED: u32 = u32::MAX;
const USER_SHIFT: u32 = 48;

/// What a request does to locks and transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// COM_QUIT, or a hang-up.
    Goodbye,
    /// COMMIT, ROLLBACK, UNLOCK or KILL, and nothing else.
    Release,
    /// Touches no rows: SET, SHOW, a SELECT of constants and variables, a ping, a prepare.
    Control,
    /// Locks no rows.
    Read,
    /// May take locks that outlast it.
    Locking,
}

/// What a request starts with, which is all that a refusal would stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    /// Never refused or capped.
    Exempt,
    Select,
    Other,
}

/// The high 16 bits are the user's, so that two users never share an estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShapeId(pub u64);

impl ShapeId {
    pub fn user_bits(self) -> u64 {
        self.0 >> USER_SHIFT
    }
}

impl fmt::Display for ShapeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub id: ShapeId,
    pub command: Command,
    pub opening: Opening,
}

impl Shape {
    /// The same start, and more that we have not read: a bulk INSERT is not a one-row one.
    fn with_more(self) -> Self {
        Self {
            id: ShapeId(self.id.0 ^ 1),
            command: Command::Locking,
            ..self
        }
    }
}

/// A hash of an account's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct User(pub u64);

impl User {
    pub fn named(name: &[u8]) -> Self {
        Self(XxHash64::oneshot(0, name))
    }
}

/// Who sends a request, to which schema, and how.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub user: User,
    seed: u64,
    is_compressed: bool,
}

impl Scope {
    pub fn new(user: &[u8], schema: &[u8], is_compressed: bool) -> Self {
        let user = User::named(user);
        Self {
            user,
            seed: XxHash64::oneshot(user.0, schema),
            is_compressed,
        }
    }

    fn id(self, text: &[u8]) -> ShapeId {
        let hash = XxHash64::oneshot(self.seed, text) >> (u64::BITS - USER_SHIFT);
        ShapeId(self.user.0 << USER_SHIFT | hash)
    }

    fn not_a_statement(self, command: Command, code: &[u8]) -> Reading {
        let (id, opening) = (self.id(code), Opening::Exempt);
        Reading {
            shape: Shape {
                id,
                command,
                opening,
            },
            statement_at: None,
            is_last: false,
        }
    }

    fn statement(self, sql: &[u8], is_whole: bool, text: &mut Text) -> Shape {
        let (command, opening) = text.read(sql);
        let shape = Shape {
            id: self.id(text.as_bytes()),
            command,
            opening,
        };
        if is_whole {
            shape
        } else {
            text.note_more();
            shape.with_more()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub shape: Shape,
    /// Where in the bytes the statement begins, if there is one. Its text is then in the `Scratch`.
    pub statement_at: Option<usize>,
    /// Nothing follows it, not even a goodbye.
    pub is_last: bool,
}

/// The id in the reply to a prepare, compressed or not.
pub fn prepared_id(mut reply: &[u8]) -> Option<u32> {
    let id_in = |packets: &[u8]| match *packets {
        [12 | 13, 0, 0, _, 0, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    };
    id_in(reply)
        .or_else(|| id_in(Frame::split_off(&mut reply, true, &mut Inflater::default())?.contents))
}

/// A thread's room for reading.
#[derive(Default)]
pub struct Scratch {
    text: Text,
    inflater: Inflater,
}

impl Scratch {
    /// The last statement that was read, as an operator is shown it.
    pub fn text(&self) -> String {
        self.text.readable()
    }
}

#[derive(Clone)]
struct Prepared {
    shape: Shape,
    text: Arc<[u8]>,
}

impl Prepared {
    fn of(sql: &[u8], is_whole: bool, scope: Scope, text: &mut Text) -> Self {
        Self {
            shape: scope.statement(sql, is_whole, text),
            text: text.shown().into(),
        }
    }
}

/// Follows one connection's requests.
#[derive(Default)]
pub struct Reader {
    prepared: BTreeMap<u32, Prepared>,
    last_prepared: Option<Prepared>,
    sought: Sought,
}

/// What only the server can tell about the request in hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sought {
    #[default]
    Nothing,
    /// It starts with a prepare, whose reply will name the statement.
    Id,
    /// It executes this statement, which was prepared while we were not reading.
    Text(u32),
}

impl Reader {
    /// `bytes` is what has arrived, or empty after a hang-up. `None` if it cannot be read.
    pub fn read(&mut self, bytes: &[u8], scope: Scope, scratch: &mut Scratch) -> Option<Reading> {
        self.sought = Sought::Nothing;
        let Scratch { text, inflater } = scratch;
        let bytes = &bytes[..bytes.len().min(MOST_READ)];
        let goodbye = || scope.not_a_statement(Command::Goodbye, &[]);
        let (mut reading, mut rest) = (bytes.is_empty().then(goodbye), bytes);
        while !rest.is_empty() {
            let frame_at = bytes.len() - rest.len();
            let frame = Frame::split_off(&mut rest, scope.is_compressed, inflater)?;
            let mut packets = Packets::new(frame.contents);
            while let (at, Some((packet, is_whole))) = (packets.position(), packets.next()) {
                let shape = match packet {
                    Packet::Query(sql) => scope.statement(sql, is_whole, text),
                    Packet::Execute { id, is_bulk } => {
                        let shape = self.execute(id, is_bulk, text);
                        if shape.is_none() && reading.is_none() && id != LAST_PREPARED {
                            self.sought = Sought::Text(id);
                        }
                        shape?
                    }
                    Packet::Quit if reading.is_none() => return Some(goodbye()),
                    Packet::Unreadable => return None,
                    // These cost little, and clients send the next command without waiting for them.
                    _ => {
                        self.note(packet, is_whole, scope, text);
                        reading = Some(scope.not_a_statement(Command::Control, &[packet.code()]));
                        continue;
                    }
                };
                // Whatever follows runs in the same turn.
                let is_last = packets.next().is_none() && rest.is_empty();
                let mut shape = if is_last { shape } else { shape.with_more() };
                if frame.is_indivisible && at > 0 {
                    shape.opening = Opening::Exempt;
                }
                return Some(Reading {
                    shape,
                    statement_at: Some(frame_at + at),
                    is_last,
                });
            }
        }
        reading
    }

    /// For what it has just read.
    pub fn sought(&self) -> Sought {
        self.sought
    }

    /// The request in hand has ended, and what was sought may have been found.
    pub fn note_reply(
        &mut self,
        statement_id: Option<u32>,
        text: impl FnOnce() -> Option<Box<[u8]>>,
        scope: Scope,
    ) {
        let found = match std::mem::take(&mut self.sought) {
            Sought::Nothing => None,
            Sought::Id => statement_id.zip(self.last_prepared.clone()),
            Sought::Text(id) => text().map(|sql| {
                let read = &sql[..sql.len().min(MOST_PREPARED_TEXT)];
                let is_whole = read.len() == sql.len();
                (
                    id,
                    Prepared::of(read, is_whole, scope, &mut Text::default()),
                )
            }),
        };
        if let Some((id, prepared)) = found {
            self.remember(id, prepared);
        }
    }

    fn remember(&mut self, id: u32, prepared: Prepared) {
        self.prepared.insert(id, prepared);
        if self.prepared.len() > MOST_PREPARED {
            self.prepared.pop_first();
        }
    }

    fn note(&mut self, packet: Packet, is_whole: bool, scope: Scope, text: &mut Text) {
        match packet {
            // Only the first reply is looked at.
            Packet::Prepare(sql) if self.sought != Sought::Id => {
                self.last_prepared = Some(Prepared::of(sql, is_whole, scope, text));
                self.sought = Sought::Id;
            }
            Packet::Close(id) => _ = self.prepared.remove(&id),
            _ => {}
        }
    }

    fn execute(&self, id: u32, is_bulk: bool, text: &mut Text) -> Option<Shape> {
        let Prepared { shape, text: shown } = match id {
            LAST_PREPARED => self.last_prepared.as_ref(),
            _ => self.prepared.get(&id),
        }?;
        text.restore(shown);
        Some(if is_bulk { shape.with_more() } else { *shape })
    }
}
