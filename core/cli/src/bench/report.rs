//! The results, as a table, CSV or JSON.

use std::collections::BTreeSet;
use std::fmt::Write;

use nemra_base::params::Size;
use serde::{Deserialize, Serialize};

use super::pairs::{Measured, Survey};
use super::setup::{Setup, listed};
use super::test::{Test, Unit};
use super::timing::Timing;
use crate::columns::columns;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) setup: Setup,
    pub(super) results: Vec<Row>,
    /// One from each job that ran `pairs`.
    #[serde(rename = "pairs")]
    pub(super) surveys: Vec<Survey>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) test: String,
    pub(super) netmod: String,
    pub(super) bytes: usize,
    pub(super) value: f64,
    pub(super) unit: Unit,
    pub(super) p50: Option<f64>,
    pub(super) p99: Option<f64>,
    pub(super) p999: Option<f64>,
    /// The lower and the higher figure between which eight samples in ten lie.
    pub(super) spread: Option<[f64; 2]>,
    /// How many took part.
    pub(super) ranks: usize,
}

impl Row {
    pub(super) fn new(test: Test, netmod: &str, bytes: usize, ranks: usize, timing: &Timing) -> Self {
        let unit = test.unit();
        let [p50, p99, p999] = [2, 100, 1000].map(|rarity| timing.tail(rarity).map(|time| unit.figure(bytes, time)));
        let value = unit.figure(bytes, timing.median());
        let [quick, slow] = timing.spread().map(|time| unit.figure(bytes, time));
        let spread = Some([quick.min(slow), quick.max(slow)]);
        Self { test: test.to_string(), netmod: netmod.to_owned(), bytes, value, unit, p50, p99, p999, spread, ranks }
    }

    /// A row of `overlap`, which has no tail.
    pub(super) fn share(test: &str, netmod: &str, bytes: usize, value: f64) -> Self {
        let (test, netmod, unit) = (test.to_owned(), netmod.to_owned(), Unit::Percent);
        Self { test, netmod, bytes, value, unit, p50: Some(value), p99: None, p999: None, spread: None, ranks: 2 }
    }

    /// Every field is a number or one of nemra's own words, so none needs quotes.
    fn csv(&self) -> String {
        let Self { test, netmod, bytes, value, unit, ranks, .. } = self;
        let tail = [self.p50, self.p99, self.p999].map(|value| value.map(|it| it.to_string()).unwrap_or_default());
        format!("{test},{netmod},{bytes},{value},{unit},{},{ranks}", tail.join(","))
    }
}

/// The rows of one test.
pub(super) struct Section<'a> {
    pub(super) title: String,
    pub(super) unit: Unit,
    /// By netmod.
    pub(super) lines: Vec<&'a [Row]>,
}

impl Report {
    /// Adds the results of another job that ran the same tests, and keeps each test's rows together.
    pub(super) fn merge(&mut self, other: Self) {
        let order = Vec::from_iter(other.results.iter().map(|row| row.test.clone()));
        self.results.extend(other.results);
        self.results.sort_by_cached_key(|row| order.iter().position(|test| *test == row.test));
        self.surveys.extend(other.surveys);
        self.setup.merge(other.setup);
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = Section<'_>> {
        self.results.chunk_by(|a, b| a.test == b.test).map(|rows| {
            let Row { ref test, ranks, unit, .. } = rows[0];
            let title = if ranks == 2 { test.to_string() } else { format!("{test}, {ranks} ranks") };
            Section { title, unit, lines: rows.chunk_by(|a, b| a.netmod == b.netmod).collect() }
        })
    }

    pub(super) fn table(&self) -> String {
        let mut text = String::new();
        for Section { title, unit, lines } in self.sections() {
            let heads = lines.iter().flat_map(|line| [format!("{:>10}", line[0].netmod), "p99".to_owned()]);
            let mut rows = vec![["size".to_owned()].into_iter().chain(heads).collect()];
            for bytes in BTreeSet::from_iter(lines.iter().copied().flatten().map(|row| row.bytes)) {
                let found = lines.iter().map(|line| line.iter().find(|row| row.bytes == bytes));
                let values = found.flat_map(|row| [row.map(|row| row.value), row.and_then(|row| row.p99)]);
                let cells = values.map(|value| value.map_or("-".to_owned(), figure));
                rows.push([Size(bytes).to_string()].into_iter().chain(cells).collect());
            }
            let _ = writeln!(text, "{title} ({unit})\n{}", columns(&rows, 0));
        }
        for survey in &self.surveys {
            let _ = writeln!(text, "{}{}\n", survey.matrices(), survey.findings().join("\n"));
        }
        text + &String::from_iter(self.setup.lines().map(|line| line + "\n"))
    }

    pub(super) fn csv(&self) -> String {
        let mut text =
            "test,netmod,bytes,value,unit,p50,p99,p999,ranks,from,to,slow,version,hosts,devices\n".to_owned();
        let setup = |row: &Row, hosts: &[String]| {
            let [hosts, devices] = [listed(hosts), self.setup.devices(&row.netmod)].map(|text| csv_text(&text));
            format!("{},{hosts},{devices}", self.setup.version)
        };
        for row in &self.results {
            let _ = writeln!(text, "{},,,,{}", row.csv(), setup(row, &self.setup.hosts));
        }
        for Survey { links, hosts, .. } in &self.surveys {
            for Measured { row, from, to, slow } in links {
                let ends = [*from, *to].map(|rank| hosts[rank].clone());
                let _ = writeln!(text, "{},{from},{to},{slow},{}", row.csv(), setup(row, &ends));
            }
        }
        text
    }

    pub(super) fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("plain data serialises") + "\n"
    }
}

/// A field that stays text for a spreadsheet, and stays one field even for `cut` and `awk`.
fn csv_text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    guard.to_owned() + &text.replace(", ", " ").replace([',', ';'], " ").replace('"', "'")
}

/// A figure for people: four digits, or three below 1.
pub(super) fn figure(value: f64) -> String {
    if value == 0.0 {
        return "0".to_owned();
    }
    let decimals = [1000.0, 100.0, 10.0, 0.1, 0.01, 0.001].iter().filter(|limit| value < **limit).count();
    format!("{value:.decimals$}")
}
