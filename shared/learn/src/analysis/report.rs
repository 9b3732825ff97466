//! An analysis's words, tables and pictures.

use sidewire_model::Kind;

use super::{
    Analysis, Category, Exact, Question, fitted::Fitted, held_out::LEVEL, variables::Variables,
};
use crate::{
    Result, TextTable,
    data::Rows,
    report::{Folder, Ink, Mark, Plot, Report, Section, Series},
};

const MODES_SHOWN: usize = 20;
const LABELS_SHOWN: usize = 30;
const POINTS_SHOWN: usize = 1500;
/// More classes than this have no colours of their own.
const COLOURED_CLASSES: usize = 40;
/// An item in fewer rows has no reliable place.
const ITEM_ROWS: f64 = 10.0;

pub(super) fn dimensions(analysis: &Analysis, most: usize) -> TextTable {
    let row = |mode: usize| {
        let figure = |values: &[f64], digits: usize| {
            values.get(mode).map_or(String::new(), |value| format!("{value:.digits$}"))
        };
        let Analysis {
            correlations, test_correlations, p_values, inertias, inertia_shares, ..
        } = analysis;
        vec![
            (mode + 1).to_string(),
            figure(correlations, 4),
            figure(test_correlations, 4),
            figure(p_values, 3),
            figure(inertias, 6),
            figure(inertia_shares, 4),
        ]
    };
    TextTable::new(
        ["dimension", "correlation", "held out", "p", "inertia", "share"],
        (0..analysis.correlations.len().min(most)).map(row),
    )
}

pub(super) fn finding(analysis: &Analysis) -> String {
    let tested = analysis.p_values.len();
    let real = analysis.p_values.iter().filter(|&&p| p <= LEVEL).count();
    let mut text = match (tested, real) {
        _ if analysis.correlations.is_empty() => "X and Y are exactly independent here.".to_owned(),
        (0, _) => "No rows were held out, so these correlations are untested.".to_owned(),
        (_, 0) => "No dimension holds up on held-out rows at the 5% level.".to_owned(),
        _ => {
            format!("Dimensions that hold up on held-out rows at the 5% level: {real} of {tested}.")
        }
    };
    if !analysis.markov_correlations.is_empty() {
        let list = |values: &[f64]| {
            values.iter().take(6).map(|value| format!("{value:.3}")).collect::<Vec<_>>().join(", ")
        };
        let fitted = list(&analysis.markov_correlations);
        let held = list(&analysis.markov_test_correlations);
        text += &format!(
            " They are what X adds to S. What X shares with S has the correlations {fitted} (held out: {held})."
        );
    }
    if let Some(exact) = &analysis.exact {
        text += &exact_finding(exact);
    }
    text
}

fn exact_finding(exact: &Exact) -> String {
    let test = &exact.chi_squared;
    let name = if exact.markov_information.is_some() { "I(X;Y|S)" } else { "I(X;Y)" };
    let both = [(name, Some(&exact.information)), ("I(X;S)", exact.markov_information.as_ref())];
    let nats = both.iter().filter_map(|(name, nats)| {
        nats.map(|nats| {
            format!(" {name} is {:.4} nats, and ½Σσ² is {:.4}.", nats.exact, nats.approximate)
        })
    });
    format!(
        " χ² is {:.2} on {} degrees of freedom (p = {:.2e}).{}",
        test.statistic,
        test.degrees_of_freedom,
        test.p_value,
        nats.collect::<String>()
    )
}

fn write(
    folder: &Folder,
    question: &Question,
    analysis: &Analysis,
    finding: String,
    pictures: Vec<Section>,
) -> Result<()> {
    let spectra = [
        ("fitted rows", &analysis.correlations),
        ("held-out rows", &analysis.test_correlations),
        ("shared with S", &analysis.markov_correlations),
    ];
    let line = |(name, values): (&str, &Vec<f64>)| {
        Series::new(
            name,
            Mark::Path,
            (1..).map(f64::from).zip(values.iter().copied()).take(MODES_SHOWN),
        )
    };
    let zero = Series { ink: Ink::Grey, ..Series::new("", Mark::Level, [(1.0, 0.0)]) };
    let scree = Plot::new(
        "dimension",
        "correlation, σ",
        spectra
            .into_iter()
            .filter(|(_, values)| !values.is_empty())
            .map(line)
            .chain([zero])
            .collect(),
    );
    let mut sections = vec![Section::plot(
        "Scree plot",
        "A gap between the fitted and the held-out rows is overfitting.",
        &scree,
    )?];
    sections.extend(pictures);
    sections.push(Section::table("Dimensions", "The inertia is the square of the correlation. p is from a permutation test on the held-out rows.", dimensions(analysis, MODES_SHOWN)));
    let roles =
        [("X", &question.x), ("Y", &question.y), ("S", &question.side)].map(|(role, list)| {
            list.as_ref().map_or(String::new(), |list| format!(" {role} is {list}."))
        });
    let subject = format!(
        "{}, {} samples, by {}.{}",
        question.data.display(),
        analysis.samples,
        question.method_name(analysis),
        roles.concat()
    );
    folder.write_csv("dimensions.csv", &dimensions(analysis, usize::MAX))?;
    folder.write_report(&Report { title: "Correspondence analysis", subject, finding, sections })
}

/// The first two planes, each as the position of its first axis.
fn planes(dims: usize) -> impl Iterator<Item = usize> {
    [0, 2].into_iter().filter(move |&first| (first == 0 && dims > 0) || first + 1 < dims)
}

fn plane(heading: &str, note: &str, first: usize, series: Vec<Series>) -> Result<Section> {
    let axes = [first + 1, first + 2].map(|axis| format!("dimension {axis}"));
    Section::plot(
        format!("{heading}, dimensions {} and {}", first + 1, first + 2),
        note,
        &Plot::new(&axes[0], &axes[1], series),
    )
}

fn on_plane(principal: &[f64], first: usize) -> (f64, f64) {
    (principal[first], principal.get(first + 1).copied().unwrap_or(0.0))
}

/// Named points, the most important first.
fn named(name: &str, mut points: Vec<(f64, &str, (f64, f64))>) -> Series {
    points.sort_by(|a, b| b.0.total_cmp(&a.0));
    let labels = points.iter().take(LABELS_SHOWN).map(|point| point.1.to_owned()).collect();
    Series {
        labels,
        ..Series::new(name, Mark::Dots, points.iter().take(POINTS_SHOWN).map(|point| point.2))
    }
}

fn numbered(kinds: &[&str], dims: usize) -> impl Iterator<Item = String> {
    kinds.iter().flat_map(move |kind| (1..=dims).map(move |mode| format!("{kind}_{mode}")))
}

pub(super) fn of_categories(
    folder: &Folder,
    question: &Question,
    analysis: &Analysis,
    exact: &Exact,
) -> Result<()> {
    for (name, categories) in [
        ("x", &exact.x),
        ("y", &exact.y),
        ("markov_x", &exact.markov_x),
        ("markov_side", &exact.markov_side),
    ] {
        let Some(dims) = categories.first().map(|category| category.standard.len()) else {
            continue;
        };
        let header = ["name", "mass", "supplementary"]
            .map(String::from)
            .into_iter()
            .chain(numbered(&["standard", "principal", "contribution", "cos2"], dims));
        let row = |one: &Category| {
            let figures = [&one.standard, &one.principal, &one.contribution, &one.cos2]
                .into_iter()
                .flatten()
                .map(f64::to_string);
            [one.name.clone(), one.mass.to_string(), one.supplementary.to_string()]
                .into_iter()
                .chain(figures)
                .collect()
        };
        folder.write_csv(
            &format!("{name}.csv"),
            &TextTable::new(header, categories.iter().map(row)),
        )?;
    }
    let mut pictures = Vec::new();
    let y_name = if exact.markov_x.is_empty() { "Y" } else { "S | Y" };
    for (heading, x, (other, y)) in [
        ("Categories", &exact.x, (y_name, &exact.y)),
        ("Shared with S", &exact.markov_x, ("S", &exact.markov_side)),
    ] {
        for first in planes(x.first().map_or(0, |category| category.standard.len())) {
            let series = [
                ("X", x, false),
                (other, y, false),
                ("supplementary X", x, true),
                ("supplementary Y", y, true),
            ]
            .map(|(name, categories, extra)| {
                let shown = categories.iter().filter(|one| one.supplementary == extra);
                named(
                    name,
                    shown
                        .map(|one| {
                            (
                                one.contribution.iter().skip(first).take(2).sum(),
                                &*one.name,
                                on_plane(&one.principal, first),
                            )
                        })
                        .collect(),
                )
            });
            let note = "Principal coordinates. Categories that lie the same way from the centre occur together.";
            pictures.push(plane(
                heading,
                note,
                first,
                series.into_iter().filter(|series| !series.points.is_empty()).collect(),
            )?);
        }
    }
    write(folder, question, analysis, finding(analysis) + &exact_finding(exact), pictures)
}

/// The weight and mean place of each of `count` groups. `groups` gives those of a row.
fn centres<G: IntoIterator<Item = usize>>(
    places: &[Vec<f64>],
    weights: &[f64],
    count: usize,
    groups: impl Fn(usize) -> G,
) -> Vec<(f64, Vec<f64>)> {
    let mut centres = vec![(0.0, vec![0.0; places[0].len()]); count];
    for (row, (place, weight)) in places.iter().zip(weights).enumerate() {
        for group in groups(row).into_iter().filter(|&group| group < count) {
            let (total, mean) = &mut centres[group];
            *total += weight;
            mean.iter_mut()
                .zip(place)
                .for_each(|(mean, value)| *mean += (value - *mean) * weight / *total);
        }
    }
    centres
}

pub(super) fn of_samples(
    folder: &Folder,
    question: &Question,
    analysis: &Analysis,
    variables: &Variables,
    fitted: &Fitted<'_>,
) -> Result<()> {
    let dims = analysis.correlations.len();
    let held = &variables.test;
    let classes = variables.classes().unwrap_or_default();
    let f = fitted.f.at(&held.indices)?;
    let g = fitted.g_at(&held.indices)?;
    let principal = |values: &[f32]| -> Vec<Vec<f64>> {
        values
            .chunks(dims)
            .map(|row| {
                row.iter()
                    .zip(&analysis.correlations)
                    .map(|(&value, sigma)| f64::from(value) * sigma)
                    .collect()
            })
            .collect()
    };
    let class = |at: usize| variables.class(held.indices[at]);
    let row = |(at, (f, g)): (usize, (&[f32], &[f32]))| {
        let about = [
            (held.indices[at] + 1).to_string(),
            held.weights[at].to_string(),
            classes.get(class(at)).cloned().unwrap_or_default(),
        ];
        about.into_iter().chain(f.iter().chain(g).map(f32::to_string)).collect()
    };
    let header =
        ["row", "weight", "class"].map(String::from).into_iter().chain(numbered(&["f", "g"], dims));
    folder.write_csv(
        "samples.csv",
        &TextTable::new(header, f.chunks(dims).zip(g.chunks(dims)).enumerate().map(row)),
    )?;

    let places = principal(&f);
    let mut pictures = Vec::new();
    let class_centres = centres(&places, &held.weights, classes.len(), |at| [class(at)]);
    let positions: Rows = (0..places.len()).map(|at| (at, 1.0)).collect();
    let positions = positions.thinned(POINTS_SHOWN).indices;
    let shown = || positions.iter().copied();
    let class_marks = |first| {
        named(
            "",
            classes
                .iter()
                .zip(&class_centres)
                .filter(|(_, centre)| centre.0 > 0.0)
                .map(|(name, centre)| (centre.0, &**name, on_plane(&centre.1, first)))
                .collect(),
        )
    };
    for first in planes(dims) {
        let cloud = |name: &str, only: Option<usize>| {
            Series::new(
                name,
                Mark::Cloud,
                shown()
                    .filter(|&at| only.is_none_or(|only| class(at) == only))
                    .map(|at| on_plane(&places[at], first)),
            )
        };
        let mut series = vec![Series { ink: Ink::Black, ..class_marks(first) }];
        match classes.len() {
            1..=COLOURED_CLASSES => series.extend(
                classes
                    .iter()
                    .enumerate()
                    .map(|(at, name)| Series { ink: Ink::Nth(at), ..cloud(name, Some(at)) }),
            ),
            _ => series.push(Series { ink: Ink::Nth(0), ..cloud("", None) }),
        }
        pictures.push(plane(
            "Samples",
            "Held-out samples of X, in principal coordinates. A class is named at its centre.",
            first,
            series,
        )?);
    }

    let x = &variables.x;
    if x.schema.fields.iter().any(|field| matches!(field.kind, Kind::Set { .. })) {
        let (items, rows): (Vec<&String>, _) =
            (x.schema.fields.iter().flat_map(|field| field.tokens()).collect(), &variables.train);
        let tokens = |at: usize| {
            x.view
                .tokens
                .gather(&rows.indices[at..=at])
                .into_iter()
                .map(|token| (token as usize).wrapping_sub(1))
        };
        let item_centres =
            centres(&principal(&fitted.f.at(&rows.indices)?), &rows.weights, items.len(), tokens);
        let common = || items.iter().zip(&item_centres).filter(|(_, centre)| centre.0 >= ITEM_ROWS);
        let cells = common().map(|(item, (count, place))| {
            [(*item).clone(), count.to_string()]
                .into_iter()
                .chain(place.iter().map(f64::to_string))
                .collect()
        });
        folder.write_csv(
            "items.csv",
            &TextTable::new(
                ["item", "rows"]
                    .map(String::from)
                    .into_iter()
                    .chain(numbered(&["principal"], dims)),
                cells,
            ),
        )?;
        for first in planes(dims) {
            let weighed = common().map(|(item, (count, place))| {
                (
                    count
                        * place.iter().skip(first).take(2).map(|value| value * value).sum::<f64>(),
                    &***item,
                    on_plane(place, first),
                )
            });
            let mut signature = named("items", weighed.collect());
            signature.points.truncate(2 * LABELS_SHOWN);
            let note = "The items that shape this plane most, each at the centre of the sets that hold it.";
            let classes = Series { ink: Ink::Black, ..class_marks(first) };
            pictures.push(plane("Signature items", note, first, vec![signature, classes])?);
        }
    }
    for (variable, values, name) in [(x, &f, "f"), (&variables.y, &g, "g")] {
        let [field] = &variable.schema.fields[..] else { continue };
        if matches!(field.kind, Kind::Number) {
            let mut order: Vec<_> = shown()
                .map(|at| (f64::from(variable.row(held.indices[at])[0]), at))
                .filter(|(value, _)| value.is_finite())
                .collect();
            order.sort_by(|a, b| a.0.total_cmp(&b.0));
            // The outermost values would set the scale, and few rows stand behind them.
            let inner = &order[order.len() / 200..order.len() - order.len() / 200];
            let curve = |mode: usize| {
                Series::new(
                    format!("{name}{}", mode + 1),
                    Mark::Curve,
                    inner.iter().map(|&(value, at)| (value, values[at * dims + mode].into())),
                )
            };
            let plot = Plot::new(
                &field.column,
                "standard coordinate",
                (0..dims.min(4)).map(curve).collect(),
            );
            pictures.push(Section::plot(
                format!("Principal functions of {}", field.column),
                "Each has mean 0 and variance 1.",
                &plot,
            )?);
        }
    }
    write(folder, question, analysis, finding(analysis), pictures)
}
