//! X or S after the front, for every row, as towers read it.

use rand::RngExt;

use super::{scale, variation::Variation};
use crate::{
    data::Rows,
    export::{Layer, LogMel, Network},
    layers::Rng,
};

/// Rows of equal width, with the network that makes each from a schema's row.
#[derive(Clone, Default)]
pub(crate) struct Block<T> {
    pub(crate) network: Network,
    pub(crate) width: usize,
    pub(crate) values: Vec<T>,
}

impl<T: Copy> Block<T> {
    pub(crate) fn row(&self, row: usize) -> &[T] {
        &self.values[row * self.width..][..self.width]
    }

    pub(crate) fn gather(&self, rows: &[usize]) -> Vec<T> {
        let mut out = Vec::with_capacity(rows.len() * self.width);
        rows.iter().for_each(|&row| out.extend_from_slice(self.row(row)));
        out
    }
}

impl Block<f32> {
    /// Standardises the columns on the training rows. Runs of `run` columns belong to each of
    /// `groups` in turn, and a group, such as the pixels of a channel, shares a scale.
    pub(super) fn standardised(mut self, train: &Rows, groups: usize, run: usize) -> Self {
        let layer = scale::fit(&self.values, self.width, train, groups, run);
        scale::apply(&layer, &mut self.values);
        Self { network: self.network.then(Layer::Standardise(layer)), ..self }
    }

    fn each_standardised(self, train: &Rows) -> Self {
        let width = self.width;
        self.standardised(train, width, 1)
    }

    /// These columns, and then those of `next`.
    pub(super) fn beside(self, next: Self) -> Self {
        if self.width == 0 {
            return next;
        }
        let rows = self.values.chunks(self.width).zip(next.values.chunks(next.width));
        Self {
            values: rows.flat_map(|(own, next)| own.iter().chain(next)).copied().collect(),
            network: Layer::Branches(vec![self.network, next.network]).into(),
            width: self.width + next.width,
        }
    }
}

/// What an image shows.
#[derive(Clone, Copy)]
pub(crate) enum Grid {
    /// Of this height, width and channels.
    Picture([usize; 3]),
    Spectrogram(LogMel),
}

#[derive(Clone)]
pub(crate) struct Image {
    pub(crate) grid: Grid,
    pub(crate) pixels: Block<f32>,
}

#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) dense: Block<f32>,
    /// Other dense columns, which describe the windows in another way. They start with the same
    /// `numbers`.
    pub(crate) alternative: Option<Block<f32>>,
    /// How many of the first dense columns are a table's numbers.
    pub(crate) numbers: usize,
    pub(crate) tokens: Block<u32>,
    pub(crate) vocabulary: usize,
    pub(crate) images: Vec<Image>,
    /// Of the dense columns. It is empty until [`Self::learn_variation`].
    pub(super) variation: Variation,
}

impl View {
    /// A view of numbers that are ready as they are.
    pub(crate) fn of_numbers(values: Vec<f32>, width: usize) -> Self {
        Self { dense: Block { network: Network::default(), width, values }, ..Self::default() }
    }

    /// Standardises `block` and adds it to the dense columns.
    pub(crate) fn append(&mut self, block: Block<f32>, train: &Rows) {
        let block = block.each_standardised(train);
        self.alternative = self.alternative.take().map(|columns| columns.beside(block.clone()));
        self.dense = std::mem::take(&mut self.dense).beside(block);
    }

    /// Adds `usual` to the dense columns, and `other` to their alternative.
    pub(super) fn append_either(&mut self, usual: Block<f32>, other: Block<f32>, train: &Rows) {
        let alternative = self.alternative.take().unwrap_or_else(|| self.dense.clone());
        self.append(usual, train);
        self.alternative = Some(alternative.beside(other.each_standardised(train)));
    }

    /// Exchanges the dense columns with their alternative, if there is one.
    pub(crate) fn switch(&mut self) {
        if let Some(alternative) = &mut self.alternative {
            std::mem::swap(&mut self.dense, alternative);
        }
    }

    /// Call it once the dense columns are complete, and again after a [`Self::switch`].
    pub(crate) fn learn_variation(&mut self, train: &Rows, labels: &[u32]) {
        self.variation = Variation::new(&self.dense.values, self.dense.width, train, labels);
    }

    /// Adds noise of this size in the directions in which rows of one class differ.
    pub(crate) fn vary(&self, mut batch: Batch, size: f32, rng: &mut Rng) -> Batch {
        self.variation.add(&mut batch.dense, size, rng);
        batch
    }

    pub(crate) fn has_sounds(&self) -> bool {
        self.images.iter().any(|image| matches!(image.grid, Grid::Spectrogram(_)))
    }

    /// From a condensed row to the dense columns, the tokens and each image, side by side.
    pub(crate) fn front(&self) -> Network {
        let mut parts = Vec::new();
        parts.extend((self.dense.width > 0).then(|| self.dense.network.clone()));
        parts.extend((self.tokens.width > 0).then(|| self.tokens.network.clone()));
        parts.extend(self.images.iter().map(|image| image.pixels.network.clone()));
        Layer::Branches(parts).into()
    }

    pub(crate) fn batch(&self, rows: &[usize]) -> Batch {
        Batch {
            rows: rows.len(),
            dense: self.dense.gather(rows),
            tokens: self.tokens.gather(rows),
            images: self.images.iter().map(|image| image.pixels.gather(rows)).collect(),
        }
    }
}

/// Some rows of a view.
#[derive(Clone)]
pub(crate) struct Batch {
    pub(crate) rows: usize,
    pub(crate) dense: Vec<f32>,
    pub(crate) tokens: Vec<u32>,
    pub(crate) images: Vec<Vec<f32>>,
}

impl Batch {
    /// Adds noise of this deviation, and makes a few tokens unknown.
    pub(crate) fn noisy(mut self, noise: f32, rng: &mut Rng) -> Self {
        if noise > 0.0 {
            // The sum of two uniform draws is near enough to normal, and much cheaper.
            let scale = noise * 6f32.sqrt() / 65536.0;
            for value in &mut self.dense {
                let draw: u32 = rng.random();
                *value += scale * ((draw >> 16) as f32 - (draw & 0xffff) as f32);
            }
        }
        self.without_tokens(noise / 3.0, rng)
    }

    /// Blanks the rows that are not `present`. Images have been frozen by then.
    pub(crate) fn only(mut self, present: impl Fn(usize) -> bool) -> Self {
        let dense = self.dense.len() / self.rows;
        let slots = self.tokens.len() / self.rows;
        for row in (0..self.rows).filter(|&row| !present(row)) {
            self.dense[row * dense..][..dense].fill(0.0);
            self.tokens[row * slots..][..slots].fill(0);
        }
        self
    }

    /// Makes this share of the tokens unknown.
    pub(crate) fn without_tokens(mut self, share: f32, rng: &mut Rng) -> Self {
        let known = self.tokens.iter_mut().filter(|token| **token != 0);
        known.for_each(|token| *token *= u32::from(rng.random::<f32>() >= share));
        self
    }

    /// Moves each row's numbers its share of the way towards the same row of `other`.
    pub(crate) fn towards(mut self, other: &Self, shares: &[f32]) -> Self {
        let own = [&mut self.dense].into_iter().chain(&mut self.images);
        for (own, other) in own.zip([&other.dense].into_iter().chain(&other.images)) {
            let width = (own.len() / self.rows).max(1);
            for ((row, other), share) in own.chunks_mut(width).zip(other.chunks(width)).zip(shares)
            {
                row.iter_mut()
                    .zip(other)
                    .for_each(|(value, other)| *value += share * (other - *value));
            }
        }
        self
    }
}
