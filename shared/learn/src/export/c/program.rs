//! A sequence of calls to the kernels, and the memory that their numbers take.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Buffer {
    /// The sample, without its clip.
    Input,
    /// The clip's samples. No layer but the log-mel front end reads them, and they are never held.
    Clip,
    Spectrogram,
    /// The outputs of a step, by the order in which they were reserved.
    Work(usize),
}

/// Where one number is. A layer that only picks or joins numbers rearranges places, and costs nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Place {
    pub(super) buffer: Buffer,
    pub(super) at: usize,
}

impl Place {
    pub(super) fn plus(self, offset: usize) -> Self {
        Self { at: self.at + offset, ..self }
    }

    /// This place, and those that follow it.
    pub(super) fn onwards(self, count: usize) -> Vec<Self> {
        (0..count).map(|offset| self.plus(offset)).collect()
    }
}

pub(super) enum Argument {
    Pointer(Place),
    Text(String),
}

impl From<Place> for Argument {
    fn from(place: Place) -> Self {
        Self::Pointer(place)
    }
}

impl From<usize> for Argument {
    fn from(count: usize) -> Self {
        Self::Text(count.to_string())
    }
}

impl From<f32> for Argument {
    fn from(number: f32) -> Self {
        Self::Text(super::text::float(number))
    }
}

impl From<&str> for Argument {
    fn from(expression: &str) -> Self {
        Self::Text(expression.to_owned())
    }
}

impl From<&String> for Argument {
    fn from(expression: &String) -> Self {
        Self::Text(expression.clone())
    }
}

/// `call!(program, "kernel", a, b)` adds the step `kernel(a, b)`.
macro_rules! call {
    ($program:expr, $function:expr, $($argument:expr),+ $(,)?) => {
        $program.call($function, vec![$($argument.into()),+])
    };
}
pub(super) use call;

struct Step {
    function: &'static str,
    arguments: Vec<Argument>,
}

/// A work buffer.
struct Reserved {
    size: usize,
    /// The steps from the first to the last that name it.
    lifetime: Range<usize>,
}

#[derive(Default)]
pub(super) struct Program {
    steps: Vec<Step>,
    buffers: Vec<Reserved>,
}

/// A program whose buffers have their places.
pub(super) struct Statements {
    pub(super) lines: Vec<String>,
    /// The floats of working memory.
    pub(super) work: usize,
}

impl Program {
    /// Room for `size` numbers, which the next step is the first to use.
    pub(super) fn reserve(&mut self, size: usize) -> Place {
        let next = self.steps.len();
        self.buffers.push(Reserved { size, lifetime: next..next + 1 });
        Place { buffer: Buffer::Work(self.buffers.len() - 1), at: 0 }
    }

    pub(super) fn call(&mut self, function: &'static str, arguments: Vec<Argument>) {
        for argument in &arguments {
            if let Argument::Pointer(Place { buffer: Buffer::Work(number), .. }) = argument {
                self.buffers[*number].lifetime.end = self.steps.len() + 1;
            }
        }
        self.steps.push(Step { function, arguments });
    }

    /// The largest buffers go first, each to the lowest room that is free for all of its life.
    fn spans(&self) -> Vec<Range<usize>> {
        let overlap = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
        let mut largest_first: Vec<usize> = (0..self.buffers.len()).collect();
        largest_first.sort_by_key(|&number| std::cmp::Reverse(self.buffers[number].size));

        let mut spans = vec![0..0; self.buffers.len()];
        for number in largest_first {
            let Reserved { size, lifetime } = &self.buffers[number];
            let mut wanted = 0..*size;
            while let Some((_, taken)) =
                self.buffers.iter().zip(&spans).find(|(other, span)| {
                    overlap(&other.lifetime, lifetime) && overlap(span, &wanted)
                })
            {
                wanted = taken.end..taken.end + size;
            }
            spans[number] = wanted;
        }
        spans
    }

    pub(super) fn statements(&self) -> Statements {
        let spans = self.spans();
        let expression = |argument: &Argument| match *argument {
            Argument::Text(ref text) => text.clone(),
            Argument::Pointer(Place { buffer, at }) => match buffer {
                Buffer::Input | Buffer::Clip => format!("x + {at}"),
                Buffer::Spectrogram => format!("memory.clip.spectrogram + {at}"),
                Buffer::Work(number) => format!("work + {}", spans[number].start + at),
            },
        };
        let line = |Step { function, arguments }: &Step| {
            format!(
                "{function}({})",
                arguments.iter().map(expression).collect::<Vec<_>>().join(", ")
            )
        };
        Statements {
            lines: self.steps.iter().map(line).collect(),
            work: spans.iter().map(|span| span.end).max().unwrap_or(1),
        }
    }
}
