//! Text in a CSV file that a spreadsheet will open.

/// A spreadsheet runs a cell that starts like a formula, unless a quote comes first.
pub fn spreadsheet_text(cell: &str) -> String {
    let formula = cell.starts_with(['=', '+', '-', '@', '\t', '\r'])
        && !cell.parse::<f64>().is_ok_and(f64::is_finite);
    if formula { format!("'{cell}") } else { cell.to_owned() }
}
