//! Deletes what is too old, and the oldest of what is too much.

use rusqlite::{Connection, OptionalExtension};
use xpulse_model::past::{COARSE, FINE};

use crate::buckets::Table;

const DAY: i64 = 86_400;

/// A clock must have been believed for this many minutes before anything is deleted by it.
const TRUSTED_AFTER: i64 = 10;

pub(crate) fn by_age(
    connection: &Connection,
    tables: &[Table; 4],
    now: i64,
) -> rusqlite::Result<()> {
    let sql = format!(
        "SELECT time FROM {} WHERE time <= ? ORDER BY time DESC LIMIT 1 OFFSET {TRUSTED_AFTER}",
        tables[3].name
    );
    let trusted: Option<i64> =
        connection.prepare_cached(&sql)?.query_row([now], |row| row.get(0)).optional()?;
    let Some(now) = trusted else { return Ok(()) };
    for Table { name, width, .. } in tables {
        let kept = if *width == FINE { DAY } else { 30 * DAY };
        connection
            .prepare_cached(&format!("DELETE FROM {name} WHERE time < ?"))?
            .execute([now - kept])?;
    }
    // These are searched whole, and so less often.
    if now / COARSE % 10 == 0 {
        for (table, end) in
            [("events", "time_ms"), ("holdings", "until_ms"), ("findings", "until_ms")]
        {
            connection.execute(
                &format!("DELETE FROM {table} WHERE {end} < ?"),
                [(now - 30 * DAY) * 1000],
            )?;
        }
    }
    Ok(())
}

/// Takes a tenth off the table with the most rows, so that a storm of events does not cost the samples.
pub(crate) fn to_size(
    connection: &Connection,
    tables: &[Table; 4],
    most_bytes: u64,
) -> rusqlite::Result<()> {
    let number =
        |sql: &str| connection.prepare_cached(sql)?.query_row([], |row| row.get::<_, i64>(0));
    let is_too_large = || -> rusqlite::Result<bool> {
        let pages = number("PRAGMA page_count")? - number("PRAGMA freelist_count")?;
        Ok((pages * number("PRAGMA page_size")?).unsigned_abs() > most_bytes)
    };
    if !is_too_large()? {
        return Ok(());
    }
    let others = [
        ("events", "severity != 'info', time_ms", "rowid"),
        ("holdings", "until_ms", "rowid"),
        ("findings", "until_ms", "rowid"),
    ];
    let all: Vec<_> = tables.iter().map(|it| (it.name, "time", "time")).chain(others).collect();
    while is_too_large()? {
        let counted =
            all.iter().map(|it| Ok((number(&format!("SELECT count(*) FROM {}", it.0))?, *it)));
        let Some((count @ 1.., (table, order, key))) =
            counted.collect::<rusqlite::Result<Vec<_>>>()?.into_iter().max()
        else {
            break;
        };
        let oldest = format!("SELECT {key} FROM {table} ORDER BY {order} LIMIT ?");
        connection
            .execute(&format!("DELETE FROM {table} WHERE {key} IN ({oldest})"), [count / 10 + 1])?;
    }
    let mut vacuum = connection.prepare("PRAGMA incremental_vacuum")?;
    vacuum.query_map([], |_| Ok(()))?.collect()
}
