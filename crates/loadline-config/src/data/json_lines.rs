//! JSON Lines: an object on each line, whose keys are the columns and whose values keep their types.

use std::{
    collections::HashMap,
    fmt,
    io::{BufRead, BufReader},
};

use serde::{
    Deserializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{COLUMN_LIMIT, DataFile, DataTable, not_utf8};
use crate::{json_path::ObjectKey, template::Value};

pub fn read(file: &DataFile, table: &mut DataTable) -> Result<(), String> {
    let mut reader = BufReader::with_capacity(1 << 16, file.open().map_err(|error| error.to_string())?);
    let (mut line, mut indexes) = (Vec::new(), HashMap::new());
    for number in 1.. {
        line.clear();
        if reader.read_until(b'\n', &mut line).map_err(|error| error.to_string())? == 0 {
            break;
        }
        let text = str::from_utf8(&line).ok().filter(|text| !text.contains('\0')).ok_or_else(|| not_utf8(number))?;
        if text.trim().is_empty() {
            continue;
        }
        let mut json = serde_json::Deserializer::from_str(text.trim_end());
        let row = json.deserialize_map(Row { columns: &mut table.columns, indexes: &mut indexes });
        let cells = row.and_then(|cells| json.end().map(|()| cells)).map_err(|error| {
            let why = error.to_string().replace(" line 1 ", " ");
            format!("line {number}: {why}; JSON Lines has one whole object on each line, as `jq -c` writes")
        })?;
        table.push(cells.into_iter().map(|cell| cell.map(Value::from_json)))?;
    }
    Ok(())
}

struct Row<'a> {
    columns: &'a mut Vec<String>,
    indexes: &'a mut HashMap<String, usize>,
}

impl<'de> Visitor<'de> for Row<'_> {
    type Value = Vec<Option<&'de RawValue>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut cells = Vec::with_capacity(self.columns.len());
        while let Some((ObjectKey(key), value)) = map.next_entry()? {
            // Most files keep their keys in one order, which spares the lookup.
            let next = Some(cells.len()).filter(|&next| self.columns.get(next).is_some_and(|name| *name == key));
            let index = match next.or_else(|| self.indexes.get(key.as_ref()).copied()) {
                Some(index) => index,
                None if self.columns.len() == COLUMN_LIMIT => {
                    return Err(A::Error::custom(format!("more than the limit of {COLUMN_LIMIT} different keys")));
                }
                None => {
                    self.indexes.insert(key.to_string(), self.columns.len());
                    self.columns.push(key.to_string());
                    self.columns.len() - 1
                }
            };
            cells.resize(cells.len().max(index + 1), None);
            if cells[index].replace(value).is_some() {
                return Err(A::Error::custom(format!("the key `{key}` appears twice")));
            }
        }
        Ok(cells)
    }
}
