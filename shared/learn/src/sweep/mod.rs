//! Bandwidth against accuracy, beside baselines.

use std::path::Path;

use clap::ValueEnum;
use sidewire_data::Table;
use sidewire_model::{Bits, Runtime};

use crate::{
    data::{Dataset, Task},
    error::{Error, Result},
    extractors::Pretrained,
    pipeline::{Pipeline, open_backbone},
    report::{Folder, Report, Section, TextTable},
    settings::{Recipe, Settings},
    target::Measure,
};

mod advice;
mod baselines;
mod fingerprint;
mod glimpse;
mod link;
mod method;
mod payoff;
mod raw_size;
mod report;
mod results;
mod tables;
mod trials;

pub use glimpse::{Glimpse, Rival, train_beside_x_alone};
pub use link::{Link, LinkUse};
pub use method::{Method, SweepMethod};
use report::Across;
pub use results::Meter;
use results::{Mean, Trial};
use trials::{Trials, planned_work};

/// The directory of finished trials, which also marks `--out` as a sweep's.
const TRIALS: &str = "trials";

/// A sweep, and what it covers.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Sweep {
    /// How every method is trained. Its objective only sets the usual share of held-out rows.
    pub recipe: Recipe,
    /// The methods. The advice is about the first of them in the enum's order.
    pub methods: Vec<SweepMethod>,
    /// The bit widths.
    pub bits: Vec<Bits>,
    /// Whether `refined` is also trained with features of one bit, which gives a rung at every bit.
    pub starts_at_one_bit: bool,
    /// The seeds.
    pub seeds: Vec<u64>,
    /// The rungs to report. None means all.
    pub ks: Vec<usize>,
    /// With it, the sweep also says what a day on that link costs.
    pub link: Option<LinkUse>,
}

/// What a sweep found, in short.
#[derive(Debug)]
pub struct Summary {
    /// The mean over seeds, at the usual byte budgets.
    pub table: TextTable,
    /// What to send.
    pub recommendation: String,
}

/// What the trials of a sweep are run on, and kept in.
struct Workplace<'a> {
    task: &'a Task,
    test: &'a Table,
    pretrained: Option<Pretrained<'a>>,
    folder: &'a Folder,
    program: u64,
}

impl Sweep {
    /// Every method that suits the target, at every rung, from one bit on, with the recipe's own
    /// bits and seed.
    pub fn new(recipe: Recipe) -> Self {
        let mut methods = SweepMethod::value_variants().to_vec();
        methods.retain(|&method| !recipe.is_numeric || method != SweepMethod::Posterior);
        methods.retain(|method| recipe.sensors.is_empty() || method.suits_sensors());
        Self {
            methods,
            bits: vec![recipe.settings.bits],
            starts_at_one_bit: true,
            seeds: vec![recipe.settings.seed],
            ks: Vec::new(),
            link: None,
            recipe,
        }
    }

    /// Trains what `out` does not hold yet, and writes `results.csv` and `report.html` there.
    pub fn run(
        &self,
        task: &Task,
        test: &Table,
        runtime: &Runtime,
        meter: Meter<'_>,
        out: &Path,
    ) -> Result<Summary> {
        self.check()?;
        let backbone = open_backbone(&self.recipe)?;
        let folder = Folder::claim(out, TRIALS)?;
        let workplace = Workplace {
            task,
            test,
            pretrained: backbone.as_ref().map(|backbone| Pretrained { backbone, runtime }),
            folder: &folder,
            program: fingerprint::of_program()?,
        };
        let mut trials = Vec::new();
        for &seed in &self.seeds {
            trials.extend(self.trials_of_seed(seed, &workplace)?);
        }
        for Trial { points, .. } in &mut trials {
            points.retain(|point| {
                !point.method.sends_features() || self.ks.is_empty() || self.ks.contains(&point.k)
            });
        }
        write(&workplace, &trials, meter, self.link)
    }

    fn check(&self) -> Result<()> {
        let most = self.recipe.settings.k;
        if let Some(k) = self.ks.iter().find(|k| !(1..=most).contains(k)) {
            let cause = format!("--ks has {k}, but the code has 1 to {most} features. See --k");
            return Err(Error::Setting(cause));
        }
        if self.recipe.is_numeric && self.methods.contains(&SweepMethod::Posterior) {
            let cause = "the method `posterior` is for classes. For a number, `label` is the device's own estimate";
            return Err(Error::Setting(cause.into()));
        }
        let unsuited = self.methods.iter().find(|method| !method.suits_sensors());
        if let Some(method) = unsuited.filter(|_| !self.recipe.sensors.is_empty()) {
            let cause = format!(
                "the method `{}` is for one sensor. With --sensor, use refined, raw and side_only",
                method.name()
            );
            return Err(Error::Setting(cause));
        }
        if self.recipe.code_bits.is_some() || self.recipe.edge_size.is_some() {
            let cause = "code-bits and edge-size are settings of `train`. A sweep covers every rung, at full size";
            return Err(Error::Setting(cause.into()));
        }
        if self.link.is_some_and(|link| link.period.as_millis() == 0) {
            return Err(Error::Setting("--period must be at least 1ms".into()));
        }
        if self.methods.is_empty() || self.bits.is_empty() || self.seeds.is_empty() {
            return Err(Error::Setting("a sweep needs a method, a bit width and a seed".into()));
        }
        Ok(())
    }

    fn trials_of_seed(&self, seed: u64, workplace: &Workplace<'_>) -> Result<Vec<Trial>> {
        let Workplace { task, test, pretrained, folder, program } = *workplace;
        let mut recipe = self.recipe.clone();
        recipe.settings.seed = seed;
        let backbone = pretrained.map(|pretrained| &**pretrained.backbone);
        let data = Dataset::new(task, Some(test), &recipe, backbone)?;
        let fingerprint = fingerprint::of_trials(program, &data, &recipe.settings)?;
        let file = |name: &str| format!("{TRIALS}/{fingerprint:016x}-{name}.json");
        let kept = |name: &str| serde_json::from_slice::<Trial>(&folder.read(&file(name))?).ok();

        let wanted = self.wanted(seed);
        if let Some(all) = wanted.iter().map(|wanted| kept(&wanted.name)).collect() {
            tracing::info!("seed {seed}: every trial is kept from an earlier run");
            return Ok(all);
        }
        tracing::info!("seed {seed}: preparing");
        let open: Vec<SweepMethod> =
            wanted.iter().filter(|one| kept(&one.name).is_none()).map(|one| one.method).collect();
        let trials = Trials::new(Pipeline::new(data, &recipe, pretrained, |study| {
            planned_work(study, &open)
        })?);
        let run = |Wanted { method, bits, name }| {
            if let Some(trial) = kept(&name) {
                tracing::info!("{name}: kept from an earlier run");
                return Ok(trial);
            }
            tracing::info!("{name}: training");
            let trial = trials.run(method, bits)?;
            folder.write_json(&file(&name), &trial)?;
            Ok(trial)
        };
        wanted.into_iter().map(run).collect()
    }

    /// The bits for each feature that `method` is trained with.
    fn widths(&self, method: SweepMethod) -> Vec<Bits> {
        let mut widths = self.bits.clone();
        if self.starts_at_one_bit && method == SweepMethod::Refined && !widths.contains(&Bits::ONE)
        {
            widths.push(Bits::ONE);
        }
        widths
    }

    fn wanted(&self, seed: u64) -> Vec<Wanted> {
        let mut wanted = Vec::new();
        for &method in &self.methods {
            if method.sends_features() {
                let name = |bits| format!("{}-{bits}-bits-seed-{seed}", method.name());
                wanted.extend(self.widths(method).into_iter().map(|bits| Wanted {
                    method,
                    bits,
                    name: name(bits),
                }));
            } else {
                let name = format!("{}-seed-{seed}", method.name());
                wanted.push(Wanted { method, bits: self.bits[0], name });
            }
        }
        wanted
    }
}

/// One trial of a seed.
struct Wanted {
    method: SweepMethod,
    bits: Bits,
    name: String,
}

fn write(
    workplace: &Workplace<'_>,
    trials: &[Trial],
    meter: Meter<'_>,
    link: Option<LinkUse>,
) -> Result<Summary> {
    let Workplace { task, test, folder, .. } = workplace;
    let means = Mean::all(trials);
    let advice = advice::recommend(&means);
    let table = tables::overview(&means, meter);
    let subject = format!(
        "{:?} from {} columns of X and {} of S. Trained on {}, and tested on {}. Held out for \
         validation, which chooses the rung: {}.",
        task.label,
        task.x.len(),
        task.side.len(),
        task.table.name,
        test.name,
        trials[0].held_out
    );
    folder.write_csv("results.csv", &tables::results(&means, meter))?;
    folder.write("accuracy.svg", report::score_plot(&means, Across::Bits).svg()?)?;
    let mut sections = report::sections(trials, &means, &advice, table.clone())?;
    let mut recommendation = advice.text.clone();
    if let Some(contributions) = trials.iter().find_map(|trial| trial.contributions.as_ref()) {
        let finding = format!("Every size is for each sensor. {}", contributions.sentence());
        let sensors = contributions.sensor_table();
        let splits = contributions.split_table();
        folder.write_csv("sensors.csv", &sensors)?;
        folder.write_csv("splits.csv", &splits)?;
        recommendation += &format!("\n\n{finding}");
        let note = "Each sensor's bits in the split that did best on the held-out rows. The figures are on the test rows, for the first seed.";
        sections.insert(1, Section::table("What each sensor adds", finding, sensors));
        sections.insert(2, Section::table("The best split of a budget", note, splits));
    }
    if let Some(payoff) = link.map(|link| payoff::on_link(&link, &means, &advice)) {
        folder.write_csv("link.csv", &payoff.table)?;
        recommendation += &format!("\n\n{}", payoff.text);
        sections.insert(0, Section::table("On the link", payoff.text, payoff.table));
    }
    folder.write_report(&Report {
        title: match means[0].measure() {
            Measure::Accuracy => "Bandwidth against accuracy",
            Measure::Rmse => "Bandwidth against error",
        },
        subject,
        finding: advice.text.clone(),
        sections,
    })?;
    Ok(Summary { table, recommendation })
}

/// What [`sweep`] covers.
#[derive(Debug, Clone)]
pub struct Plan {
    /// The methods.
    pub methods: Vec<Method>,
    /// The bit widths.
    pub bits: Vec<Bits>,
    /// The seeds.
    pub seeds: Vec<u64>,
    /// The rungs to report. None means all.
    pub ks: Vec<usize>,
}

/// As [`Sweep::run`].
pub fn sweep(
    task: &Task,
    test: &Table,
    settings: &Settings,
    plan: &Plan,
    (runtime, meter): (&Runtime, Meter<'_>),
    out: &Path,
) -> Result<Summary> {
    let Plan { methods, bits, seeds, ks } = plan.clone();
    let methods = methods.into_iter().map(SweepMethod::from).collect();
    Sweep {
        recipe: settings.clone().into(),
        methods,
        bits,
        starts_at_one_bit: false,
        seeds,
        ks,
        link: None,
    }
    .run(task, test, runtime, meter, out)
}
