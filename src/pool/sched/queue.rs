//! The waiting requests of a group, in a queue for each class that has any.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slab::Slab;

use super::account::Tag;
use super::request::Request;
use super::tuning::LEVELS;
use super::turns::Turns;
use crate::shape::ShapeId;

/// Requests that an empty backlog keeps room for, so that a light load allocates nothing.
const KEPT_ROOM: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Band {
    High,
    Normal,
    Low,
}

/// What holds a request back, besides its level and the limit on transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Nothing,
    /// Its shape ties up workers, and `max_threads` is reached.
    Threads(ShapeId),
    /// Enough runs of its shape wait for rows already.
    Rows(ShapeId),
    /// A commit, which waits for others to share a flush with.
    Gathering,
    /// A write that commits by itself, of which only so many share a flush.
    Sleepers,
}

/// The gates treat all requests of a class alike, so they need to see only its first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    pub level: usize,
    pub band: Band,
    pub hold: Hold,
    /// It counts against `max_transactions_limit`.
    pub opens_transaction: bool,
}

impl Class {
    pub fn is_ready(self) -> bool {
        self.level == 0 && self.hold == Hold::Nothing
    }
}

/// A tag, a serial for ties, and a key in `Queues::requests`.
type Place = Reverse<(Tag, u64, usize)>;

/// The first request of a class. Good until the queues change.
pub struct Head<'a, T> {
    pub queue: usize,
    pub class: Class,
    pub order: (Tag, u64),
    pub request: &'a Request<T>,
}

/// A request with its place.
pub struct Filed<T> {
    pub request: Request<T>,
    pub class: Class,
    pub tag: Tag,
}

pub struct Queues<T> {
    requests: Slab<Request<T>>,
    queues: Vec<(Class, BinaryHeap<Place>)>,
    /// Emptied heaps, so that a statement allocates nothing.
    spare: Vec<BinaryHeap<Place>>,
    serial: u64,
    pub turns: [Turns; LEVELS],
}

impl<T> Default for Queues<T> {
    fn default() -> Self {
        Self {
            requests: Slab::new(),
            queues: Vec::new(),
            spare: Vec::new(),
            serial: 0,
            turns: Default::default(),
        }
    }
}

impl<T> Queues<T> {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request<T>> {
        self.requests.iter().map(|(_, request)| request)
    }

    pub fn classes(&self) -> impl Iterator<Item = (Class, usize)> {
        self.queues.iter().map(|(class, heap)| (*class, heap.len()))
    }

    pub fn heads(&self) -> impl Iterator<Item = Head<'_, T>> {
        self.queues
            .iter()
            .enumerate()
            .filter_map(|(queue, (class, heap))| {
                let &Reverse((tag, serial, key)) = heap.peek()?;
                Some(Head {
                    queue,
                    class: *class,
                    order: (tag, serial),
                    request: &self.requests[key],
                })
            })
    }

    pub fn first_tag(&self, level: usize) -> Option<Tag> {
        let heads = self.heads().filter(|head| head.class.level == level);
        heads.map(|head| head.order.0).min()
    }

    pub fn push(
        &mut self,
        Filed {
            request,
            class,
            tag,
        }: Filed<T>,
    ) {
        self.turns[class.level].enter(request.account.user);
        self.serial += 1;
        let place = Reverse((tag, self.serial, self.requests.insert(request)));
        let found = self.queues.iter().position(|(other, _)| *other == class);
        let queue = found.unwrap_or_else(|| {
            self.queues
                .push((class, self.spare.pop().unwrap_or_default()));
            self.queues.len() - 1
        });
        self.queues[queue].1.push(place);
    }

    /// The request of a `Head`.
    pub fn first(&self, queue: usize) -> &Request<T> {
        let Reverse((.., key)) = self.queues[queue].1.peek().expect("no queue is empty");
        &self.requests[*key]
    }

    /// Takes out the request of a `Head`.
    pub fn pop(&mut self, queue: usize) -> Filed<T> {
        let (class, heap) = &mut self.queues[queue];
        let (class, place) = (*class, heap.pop().expect("no queue is empty"));
        if heap.is_empty() {
            self.spare.push(self.queues.swap_remove(queue).1);
        }
        self.remove(class, place)
    }

    /// Takes out, in their order, the requests that `is_misfiled`.
    pub fn extract(&mut self, is_misfiled: impl Fn(&Request<T>, Class) -> bool) -> Vec<Filed<T>> {
        let mut places = Vec::new();
        for (class, heap) in &mut self.queues {
            heap.retain(|&place| {
                let goes = is_misfiled(&self.requests[place.0.2], *class);
                places.extend(goes.then_some((*class, place)));
                !goes
            });
        }
        self.queues.retain(|(_, heap)| !heap.is_empty());
        places.sort_unstable_by_key(|&(_, Reverse(place))| place);
        (places
            .into_iter()
            .map(|(class, place)| self.remove(class, place)))
        .collect()
    }

    pub fn shrink(&mut self) {
        if self.requests.is_empty() && self.requests.capacity() > KEPT_ROOM {
            (self.requests, self.spare) = Default::default();
        }
    }

    fn remove(&mut self, class: Class, Reverse((tag, _, key)): Place) -> Filed<T> {
        let request = self.requests.remove(key);
        self.turns[class.level].leave(request.account.user);
        Filed {
            request,
            class,
            tag,
        }
    }
}
