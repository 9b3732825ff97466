//! Bundles whose answers are plain arithmetic, so that the model can work them out too.

use std::sync::{Arc, LazyLock};

use serde_json::json;
use sidewire_model::{Bundle, BundleId, Code, Graphs, Posterior, SideTable};

use crate::{
    bundles::{CloudHalf, Served},
    error::Result,
};

pub(super) const FEATURES: u32 = 4;
const LABELS: u32 = 7;

/// The last has the first one's encoder.
pub(super) static BUNDLES: LazyLock<[Arc<Served>; 4]> = LazyLock::new(|| {
    [(0, 0), (1, 1), (2, 2), (3, 0)].map(|(number, encoder)| bundle(number, encoder))
});

pub(super) fn number_of(id: BundleId) -> usize {
    BUNDLES.iter().position(|served| served.id() == id).unwrap()
}

/// What the bundle `number` answers to a code that starts with `first_byte`.
pub(super) fn label(number: usize, first_byte: u8, side: Option<u32>) -> u32 {
    (number as u32 + u32::from(first_byte) + side.map_or(0, |value| 1 + value)) % LABELS
}

struct Arithmetic(usize);

impl CloudHalf for Arithmetic {
    fn side_tables(&self, rows: &[f32]) -> Result<Vec<SideTable>> {
        Ok(rows.chunks(1).map(SideTable::from).collect())
    }

    fn decode(
        &self,
        codes: &[Option<Code<'_>>],
        tables: &[Option<&SideTable>],
    ) -> Result<Vec<Posterior>> {
        let decode = |(code, table): (&Code<'_>, &Option<&SideTable>)| {
            let cells = code.values().take(2).map(|value| ((value + 1.0) * 8.0) as u8);
            let first_byte = cells.fold(0, |byte, cell| byte << 4 | cell);
            let best = label(self.0, first_byte, table.map(|table| table.numbers()[0] as u32));
            Posterior((0..LABELS).map(|each| f32::from(each == best)).collect())
        };
        Ok(codes.iter().flatten().zip(tables).map(decode).collect())
    }
}

fn bundle(number: u8, encoder: u8) -> Arc<Served> {
    let column = |name| json!([{ "column": name, "kind": "number", "optional": false }]);
    let description = json!({
        "objective": "refined",
        "x": column("x"),
        "side": column("s"),
        "label": "y",
        "labels": (0..LABELS).map(|label| label.to_string()).collect::<Vec<_>>(),
        "quantiser": { "k": FEATURES, "bits": 4 },
        "side_table_width": 1,
        "correlations": [],
        "training_sigmas": [],
        "validation": { "samples": 0, "side_only": 0.0, "rungs": [] },
    });
    let graphs =
        Graphs { edge: vec![encoder], code_head: vec![], side: vec![], head: vec![number] };
    let bundle = Bundle::new(serde_json::from_value(description).unwrap(), graphs).unwrap();
    Arc::new(Served::new(bundle, vec![Box::new(Arithmetic(number.into()))]).unwrap())
}
