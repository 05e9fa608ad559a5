//! From a request's bytes to its shape: the user, the schema, and the text without literals,
//! comments and the length of value lists. An execute has the shape of its prepare.
//!
//! A shape decides only when a request runs, so a misreading costs time and nothing else. Of the
//! text only a hash is kept.
#![forbid(unsafe_code)]

mod packets;
#[cfg(all(test, not(loom)))]
mod tests;
mod text;

use std::collections::BTreeMap;

use twox_hash::XxHash64;

use packets::{Packet, Packets};
use text::Text;

/// The most of a request that counts towards its shape.
pub const MOST_READ: usize = 4096;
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
    /// Touches no rows: SET, SHOW, a ping, a prepare and the like.
    Control,
    /// Locks no rows.
    Read,
    /// May take locks that outlast it.
    Locking,
}

/// The high 16 bits are the user's, so that two users never share an estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShapeId(pub u64);

impl ShapeId {
    pub fn user(self) -> User {
        User((self.0 >> USER_SHIFT) as u16)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub id: ShapeId,
    pub command: Command,
}

/// A hash of an account's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct User(pub u16);

/// Who sends a request, and to which schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub user: User,
    seed: u64,
}

impl Scope {
    pub fn new(user: &[u8], schema: &[u8]) -> Self {
        let user = XxHash64::oneshot(0, user);
        Self {
            user: User(user as u16),
            seed: XxHash64::oneshot(user, schema),
        }
    }

    fn shape(self, command: Command, text: &[u8]) -> Shape {
        let hash = XxHash64::oneshot(self.seed, text) >> (u64::BITS - USER_SHIFT);
        Shape {
            id: ShapeId(u64::from(self.user.0) << USER_SHIFT | hash),
            command,
        }
    }

    fn statement(self, sql: &[u8], is_whole: bool) -> Shape {
        let mut text = Text::new();
        let command = text.read(sql);
        let shape = self.shape(command, text.as_bytes());
        if is_whole { shape } else { shape.with_more() }
    }
}

impl Shape {
    /// The same start, and more that we have not read: a bulk INSERT is not a one-row one.
    fn with_more(self) -> Self {
        Self {
            id: ShapeId(self.id.0 ^ 1),
            command: Command::Locking,
        }
    }
}

/// Follows one connection's requests.
#[derive(Default)]
pub struct Reader {
    prepared: BTreeMap<u32, Shape>,
    last_prepared: Option<Shape>,
    /// The request in hand is a prepare, whose reply will name the statement.
    awaits_id: bool,
}

impl Reader {
    /// `bytes` is what has arrived, or empty after a hang-up. `None` if it cannot be read.
    pub fn read(&mut self, bytes: &[u8], scope: Scope) -> Option<Shape> {
        self.awaits_id = false;
        let mut packets = Packets::new(&bytes[..bytes.len().min(MOST_READ)]);
        let mut shape = bytes.is_empty().then(|| scope.shape(Command::Goodbye, &[]));
        while let Some((packet, is_whole)) = packets.next() {
            let statement = match packet {
                Packet::Query(sql) => Some(scope.statement(sql, is_whole)),
                Packet::Execute { id, is_bulk } => (self.statement(id))
                    .map(|shape| if is_bulk { shape.with_more() } else { shape }),
                Packet::Quit if shape.is_none() => Some(scope.shape(Command::Goodbye, &[])),
                Packet::Unreadable => None,
                // These cost little, and clients send the next command without waiting for them.
                _ => {
                    self.note(packet, is_whole, scope);
                    shape = Some(scope.shape(Command::Control, &[packet.code()]));
                    continue;
                }
            };
            // Whatever follows runs in the same turn.
            let is_last = packets.next().is_none();
            return statement.map(|shape| if is_last { shape } else { shape.with_more() });
        }
        shape
    }

    /// The request in hand has ended, with a reply that may have named a prepared statement.
    pub fn note_reply(&mut self, statement_id: Option<u32>) {
        let is_awaited = std::mem::take(&mut self.awaits_id);
        if let (true, Some(id), Some(shape)) = (is_awaited, statement_id, self.last_prepared) {
            self.prepared.insert(id, shape);
            if self.prepared.len() > MOST_PREPARED {
                self.prepared.pop_first();
            }
        }
    }

    fn note(&mut self, packet: Packet, is_whole: bool, scope: Scope) {
        match packet {
            // Only the first reply is looked at.
            Packet::Prepare(sql) if !self.awaits_id => {
                self.last_prepared = Some(scope.statement(sql, is_whole));
                self.awaits_id = true;
            }
            Packet::Close(id) => _ = self.prepared.remove(&id),
            _ => {}
        }
    }

    fn statement(&self, id: u32) -> Option<Shape> {
        match id {
            LAST_PREPARED => self.last_prepared,
            _ => self.prepared.get(&id).copied(),
        }
    }
}
