//! Text in aligned columns.

/// Lays `rows` out, with the first `left` columns aligned left and the rest right.
pub(crate) fn columns(rows: &[Vec<String>], left: usize) -> String {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in rows {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let line = |row: &Vec<String>| {
        let pad = |(index, (cell, width)): (usize, (&String, &usize))| {
            if index < left { format!("{cell:<width$}  ") } else { format!("{cell:>width$}  ") }
        };
        row.iter().zip(&widths).enumerate().map(pad).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
