//! JSON Lines, and arrays of objects.

use std::{
    io::{self, BufRead, BufReader, Read},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::Value as Json;

use super::{
    Opened, RECORD_TOO_LONG,
    text::{Lines, Text, skip_leading_nuls},
};
use crate::{
    context::FileContext,
    error::{Error, Result},
    json::Object,
    limits,
    record::Record,
};

pub(crate) fn open(mut text: Text, context: FileContext) -> Result<Opened> {
    let context = Arc::new(FileContext { sparse: true, ..context });
    let read = |error| Error::new(&context.name, error);
    skip_leading_nuls(&mut text).map_err(read)?;
    // A byte at a time, so that a live pipe is not waited on for more.
    let mut start = Vec::new();
    while matches!(start.trim_ascii(), b"" | b"[") && start.len() < 1024 {
        if (&mut text).take(1).read_to_end(&mut start).map_err(read)? == 0 {
            break;
        }
    }
    let is_array = matches!(start.trim_ascii(), [b'[', .., b'{' | b']']);
    let text = io::Cursor::new(start).chain(text);
    if is_array {
        return Ok(Opened::new(None, elements(BufReader::new(text), context)));
    }
    let text = Lines::new(text);
    let open_line = text.open_line.clone();
    let records = Box::new(lines(BufReader::with_capacity(1 << 16, text), context));
    Ok(Opened { columns: None, records, open_line })
}

/// Each line is returned as soon as it ends, so a live pipe is never waited on for more.
fn lines(
    mut text: impl BufRead,
    mut context: Arc<FileContext>,
) -> impl Iterator<Item = Result<Record>> {
    let mut line = Vec::new();
    let mut row = 0;
    let mut ended = false;
    let mut inside_long_line = false;
    std::iter::from_fn(move || {
        while !ended {
            line.clear();
            row += 1;
            let skipped = if inside_long_line { text.skip_until(b'\n') } else { Ok(0) };
            let most = limits::RECORD_BYTES as u64 + 1;
            let read = skipped.and_then(|_| (&mut text).take(most).read_until(b'\n', &mut line));
            ended = !matches!(read, Ok(1..));
            inside_long_line = line.len() > limits::RECORD_BYTES && !line.ends_with(b"\n");

            let place = || format!("{}, row {row}", context.name);
            let object = match read {
                Err(error) => Err(Error::fatal(place(), error)),
                Ok(_) if inside_long_line => Err(Error::new(place(), RECORD_TOO_LONG)),
                Ok(_) if line.trim_ascii().is_empty() => continue,
                Ok(_) => Object::parse(&line).map_err(|cause| Error::new(place(), cause)),
            };
            return Some(object.map(|object| record_of(object, &mut context, row)));
        }
        None
    })
}

/// The objects of one array, without holding it whole.
fn elements(
    mut text: impl BufRead,
    mut context: Arc<FileContext>,
) -> impl Iterator<Item = Result<Record>> {
    let mut ended = false;
    (1..).map_while(move |row| {
        let element = if ended { Ok(None) } else { next_element(&mut text, row == 1) };
        ended = !matches!(element, Ok(Some(_)));
        let place = format!("{}, row {row}", context.name);
        let object = match element.transpose()? {
            Ok(json) => Object::of(json).map_err(|cause| Error::new(place, cause)),
            Err(error) => {
                Err(Error::fatal(place, format!("expected one array of JSON objects: {error}")))
            }
        };
        Some(object.map(|object| record_of(object, &mut context, row)))
    })
}

/// The next byte that is not white space. It stays in `text`.
fn peek(text: &mut impl BufRead) -> io::Result<Option<u8>> {
    loop {
        match text.fill_buf()?.first() {
            Some(byte) if byte.is_ascii_whitespace() => text.consume(1),
            byte => return Ok(byte.copied()),
        }
    }
}

/// Reads the `[` or `,` before an element, and then the element.
fn next_element(text: &mut impl BufRead, is_first: bool) -> io::Result<Option<Json>> {
    let has_separator = peek(text)? == Some(if is_first { b'[' } else { b',' });
    text.consume(has_separator.into());
    match peek(text)? {
        Some(b']') => {
            text.consume(1);
            peek(text)?.map_or(Ok(None), |_| Err(io::Error::other("more follows its end")))
        }
        Some(b'{') if has_separator => {
            let mut limited = text.take(limits::RECORD_BYTES as u64);
            let element =
                Json::deserialize(&mut serde_json::Deserializer::from_reader(&mut limited));
            if limited.limit() == 0 {
                Err(io::Error::other(RECORD_TOO_LONG))
            } else {
                Ok(Some(element?))
            }
        }
        Some(_) => Err(io::Error::other("found something else")),
        None => Err(io::Error::other("it is cut short")),
    }
}

fn record_of(object: Object, context: &mut Arc<FileContext>, row: u64) -> Record {
    let values = object.into_values(context);
    Record::new(context, row, values)
}
