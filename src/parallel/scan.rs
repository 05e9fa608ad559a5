//! A split scan, from taking its threads to merging its answers.

use std::collections::VecDeque;

use super::board::Board;
use super::budget::BUDGET;
use super::catalog::Table;
use super::link::Link;
use super::plan::{self, Split};
use super::query::Query;
use super::range::{Cutter, Range};
use super::snapshot::Gate;
use super::team::Team;
use super::{Call, Cell, Counter, Error, Result, Rights, codes, quote, thread};

const LEAD_SEAT: usize = 0;

pub enum Outcome {
    Answer(Cell),
    /// The lead is to run the plain statement, for the reason that the counter names.
    Serial(Counter),
}

struct Scan<'a> {
    call: Call<'a>,
    table: &'a Table,
    query: &'a Query,
    split: &'a Split,
    /// The helpers and the locker.
    team: Team,
    gate: Gate,
    board: Board,
}

pub fn run(
    call: Call,
    link: &mut Link,
    table: &Table,
    query: &Query,
    split: &Split,
) -> Result<Outcome> {
    // The lead has its session already, which leaves one for the locker.
    let wanted = split.threads.min(call.server.spare_sessions());
    let Some(lease) = BUDGET.lease(wanted, call.settings.max_threads) else {
        return Ok(Outcome::Serial(Counter::NoThreads));
    };
    let helpers = lease.threads - 1;
    let scan = Scan {
        call,
        table,
        query,
        split,
        team: Team::new(call.server.stack_size()),
        gate: Gate::new(helpers),
        board: Board::new(lease.threads, split.running),
    };
    let outcome = std::thread::scope(|scope| {
        let _dismissal = Dismissal(&scan);
        let lock = || scan.gate.lock(call, &scan.team, &query.table, split.rows);
        if scan.team.spawn(scope, lock).is_err() {
            return Ok(Outcome::Serial(Counter::NoThreads));
        }
        for _ in 0..helpers {
            if scan.team.spawn(scope, || scan.help()).is_err() {
                scan.gate.excuse();
            }
        }
        scan.lead(link)
    });
    let why = match outcome {
        Ok(Outcome::Answer(answer)) => return Ok(Outcome::Answer(answer)),
        Ok(Outcome::Serial(why)) => why,
        // On MySQL an operator can see our sessions, and kill one.
        Err(error) if error.code == codes::INTERRUPTED => return Err(error),
        // Such as a change to the table. The plain statement succeeds, or gives the right error.
        Err(_) => Counter::Restarted,
    };
    link.execute("ROLLBACK")?;
    Ok(Outcome::Serial(why))
}

/// Sends the other threads home however the lead leaves, so that joining them cannot hang.
struct Dismissal<'a>(&'a Scan<'a>);

impl Drop for Dismissal<'_> {
    fn drop(&mut self) {
        let over = Error::internal("the scan is over");
        self.0.team.stop(over.clone());
        self.0.gate.close();
        self.0.board.give_up();
        self.0.team.dismiss(over);
    }
}

impl Scan<'_> {
    fn lead(&self, link: &mut Link) -> Result<Outcome> {
        let own_team = link.team;
        let check = || own_team.check().and_then(|()| self.team.check());
        link.execute(&format!("SET @probe = {}", quote::text(&self.probe())))?;
        if !self
            .gate
            .enter_as_lead(link, "PREPARE probe FROM @probe", &check)?
        {
            return Ok(Outcome::Serial(Counter::NoSnapshot));
        }
        // This takes the metadata lock, so from here the table cannot be altered or replaced.
        link.execute("EXECUTE probe")?;
        if !self.is_table_unchanged(link)? {
            return Ok(Outcome::Serial(Counter::Restarted));
        }
        let Some(whole) = self.cutter().whole_table(link)? else {
            return Ok(Outcome::Serial(Counter::Plain));
        };
        let ranges = self.cut_coarsely(link, whole)?;
        if ranges.len() < 2 {
            return Ok(Outcome::Serial(Counter::Plain));
        }
        self.board.deal(ranges);
        self.work(link, LEAD_SEAT, Some(&check))?;
        check()?;
        let answers = self.board.answers();
        let answers = answers.ok_or_else(|| Error::internal("a range was not read"))?;
        let charset = &self.call.settings.charset;
        (self.split.merge.finish(answers, link, charset)).map(Outcome::Answer)
    }

    fn help(&self) {
        let Ok(mut link) = Link::open(self.call, &self.team, Rights::Callers) else {
            return self.gate.excuse();
        };
        let Some(seat) = self.gate.enter_as_helper(&mut link) else {
            return;
        };
        // A waiting ALTER TABLE blocks whoever opens the table next, until those who hold it are
        // done. So the lead opens it first, and a helper takes no range until it has it too.
        if self.board.wait_for_deal()
            && link.value(&self.probe()).is_ok()
            && let Err(error) = self.work(&mut link, seat, None)
        {
            self.team.stop(error);
            self.board.give_up();
        }
    }

    fn probe(&self) -> String {
        self.query.probe(&self.split.key.columns)
    }

    /// Whether the table that we hold is the one that was locked, and that the one we planned for.
    /// The server tells us the first: it would have prepared the probe again for any other.
    fn is_table_unchanged(&self, link: &mut Link) -> Result<bool> {
        let status = link.rows("SHOW SESSION STATUS LIKE 'Com_stmt_reprepare'")?;
        Ok(status.concat().last().is_some_and(|count| count == "0")
            && Table::describe(link, self.call.request)? == *self.table
            && plan::key_of(self.call, link, self.table)? == self.split.key)
    }

    /// The first level: a range for each running thread, with no regard to their sizes.
    fn cut_coarsely(&self, link: &mut Link, whole: Range) -> Result<VecDeque<Range>> {
        let mut ranges = VecDeque::from([whole]);
        for _ in 1..self.split.running {
            match self.cutter().cut(link, &ranges[0])? {
                Some(halves) => {
                    ranges.pop_front();
                    ranges.extend(halves);
                }
                None => ranges.rotate_left(1),
            }
        }
        Ok(ranges)
    }

    /// The second level: a thread halves its range until it is small, and leaves the rest to be stolen.
    fn work(
        &self,
        link: &mut Link,
        seat: usize,
        check: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<()> {
        thread::give_way();
        let cutter = self.cutter();
        // One small range shows early whether the table is on disk.
        let mut is_sample = seat == LEAD_SEAT;
        while let Some(mut range) = self.board.take(seat, check)? {
            while cutter.exceeds(link, &range, self.grain(is_sample))?
                && self.board.may_cut()
                && let Some([lower, upper]) = cutter.cut(link, &range)?
            {
                self.board.put(seat, upper);
                range = lower;
            }
            let select = self.query.partial(&cutter.conditions(&range));
            let (answer, usage) = thread::measure(|| link.value(&select));
            self.board.finish(range, answer?, usage);
            is_sample = false;
        }
        Ok(())
    }

    fn grain(&self, is_sample: bool) -> u64 {
        if is_sample || self.board.is_running_low() {
            self.split.fine_grain
        } else {
            self.split.coarse_grain
        }
    }

    fn cutter(&self) -> Cutter<'_> {
        Cutter {
            query: self.query,
            split: self.split,
        }
    }
}
