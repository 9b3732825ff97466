//! Parquet, NumPy and Excel files, written by their own libraries.

use crate::{
    room::{self, predict},
    support::{Scratch, field, has},
};

const START: &str = "
import datetime as dt, decimal, uuid, numpy as np, openpyxl, pandas as pd, pyarrow as pa, pyarrow.parquet as pq
room = pd.read_csv('room.csv', parse_dates=['time'])
wall = room.assign(time=room.time.dt.tz_convert('Asia/Tokyo').dt.tz_localize(None))
";

fn write(script: &str) -> Option<Scratch> {
    has("python3 -c 'import openpyxl, pandas, pyarrow'").then(|| {
        let scratch = room::trained();
        scratch.write("write.py", format!("{START}{script}"));
        scratch.shell("python3 write.py").ok();
        scratch
    })
}

#[test]
fn each_container_gives_the_csv_files_answers() {
    let script = "
room.to_parquet('brotli.parquet', compression='brotli')
wall.to_parquet('wall.parquet')
room.assign(day=room.index // 100).to_parquet('parts', partition_cols=['day'])
table = pa.table(room).append_column('odd', pa.array([{'at': 2**62, 'n': None}] * 200, pa.struct([('at', pa.timestamp('us')), ('n', pa.int8())])))
pq.write_table(table.append_column('map', pa.array([[('k', 2**62)]] * 200, pa.map_(pa.string(), pa.timestamp('ms')))), 'unused.parquet')
np.savez('wall.npz', time=wall.time.to_numpy(), temp=room.temp, rh=room.rh, steps=np.zeros(200, 'M8[15m]'))
wall.to_excel('plain.xlsx', index=False)
with pd.ExcelWriter('report.xlsx') as book:
    pd.DataFrame({'note': ['see the log']}).to_excel(book, sheet_name='Notes')
    wall.assign(date=wall.time.dt.date, clock=wall.time.dt.time).to_excel(book, sheet_name='Log', index=False, startrow=2, startcol=1)
    book.sheets['Log']['B1'] = 'Room 4'
    book.sheets['Log'].append([None, 'Total', 4000, 9000])
";
    let Some(scratch) = write(script) else { return };
    let expected = predict(&scratch, "room.csv").ok().out;
    for data in ["brotli.parquet", "parts", "unused.parquet"] {
        assert_eq!(predict(&scratch, data).ok().out, expected, "{data}");
    }
    for data in ["wall.parquet", "wall.npz", "plain.xlsx", "report.xlsx --sheet log"] {
        assert_eq!(
            predict(&scratch, &format!("{data} --zone Asia/Tokyo")).ok().out,
            expected,
            "{data}"
        );
    }
    let in_two =
        "predict model report.xlsx --sheet Log --time date,clock --zone Asia/Tokyo --probabilities";
    assert_eq!(scratch.ok(in_two).out, expected);
    predict(&scratch, "report.xlsx").refused(&["\"Notes\", \"Log\"", "--sheet"]);
    assert_eq!(
        field(&scratch.ok("predict model parts --key day").lines()[99..101], "key"),
        ["0", "1"]
    );
}

#[test]
fn keys_and_times_of_every_type_read_as_their_usual_text() {
    let script = "
two = room[['temp', 'rh']].head(2)
pq.write_table(pa.table({
    **two,
    'uuid': pa.array([uuid.UUID(int=2**127 + n).bytes for n in (254, 255)], pa.uuid()),
    'whole': pa.array([decimal.Decimal(7), decimal.Decimal(10**30 + 1)], pa.decimal128(38, 0)),
    'cents': pa.array([decimal.Decimal('1.50'), decimal.Decimal('-0.05')], pa.decimal128(9, 2)),
    'bytes': pa.array([b'\\xfe\\x01', b'pump']),
    'nested': pa.array([{'id': 'a'}, {'id': 'b'}]),
}), 'keys.parquet')
two.set_axis(pd.RangeIndex(10, 14, 2, name='row')).to_parquet('index.parquet')
np.savez('times.npz', **two, **{unit: np.array(['2020-01-02', '2024-03-07'], f'M8[{unit}]') for unit in 'WMY'})
";
    let Some(scratch) = write(script) else { return };
    for (flags, name, expected) in [
        (
            "keys.parquet --key uuid",
            "key",
            ["80000000-0000-0000-0000-0000000000fe", "80000000-0000-0000-0000-0000000000ff"],
        ),
        ("keys.parquet --key whole", "key", ["7", "1000000000000000000000000000001"]),
        ("keys.parquet --key cents", "key", ["1.50", "-0.05"]),
        ("keys.parquet --key bytes", "key", ["fe01", "pump"]),
        ("keys.parquet --key nested.id", "key", ["a", "b"]),
        ("index.parquet --key row", "key", ["10", "12"]),
        ("times.npz --time W", "time", ["2020-01-02T00:00:00Z", "2024-03-07T00:00:00Z"]),
        ("times.npz --time M", "time", ["2020-01-01T00:00:00Z", "2024-03-01T00:00:00Z"]),
        ("times.npz --time Y", "time", ["2020-01-01T00:00:00Z", "2024-01-01T00:00:00Z"]),
    ] {
        assert_eq!(
            field(&scratch.ok(&format!("predict model {flags}")).lines(), name),
            expected,
            "{flags}"
        );
    }
}
