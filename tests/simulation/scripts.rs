//! The model runs the sidecars' own scripts in the Lua that Redis has, so that their text is under test too.

use mlua::{Lua, Table, Value as LuaValue, Variadic};

use crate::store::{Value, line};

/// `call` runs one command of the script.
pub fn evaluate(source: &str, keys: &[&str], args: &[&str], mut call: impl FnMut(&[&str]) -> Value) -> Value {
    let lua = Lua::new();
    let reply = lua.scope(|scope| {
        let call = scope.create_function_mut(|lua, words: Variadic<String>| {
            to_lua(lua, call(&words.iter().map(String::as_str).collect::<Vec<_>>()))
        })?;
        lua.globals().set("redis", lua.create_table_from([("call", call.clone()), ("pcall", call)])?)?;
        lua.globals().set("KEYS", keys)?;
        lua.globals().set("ARGV", args)?;
        from_lua(lua.load(source).call(())?)
    });
    reply.expect("the script runs")
}

fn to_lua(lua: &Lua, value: Value) -> mlua::Result<LuaValue> {
    Ok(match value {
        Value::Int(number) => LuaValue::Number(number as f64),
        Value::Text(text) => LuaValue::String(lua.create_string(text)?),
        Value::Nil | Value::NilArray => LuaValue::Boolean(false),
        Value::Line(line) => {
            LuaValue::Table(lua.create_table_from([(if line.starts_with('+') { "ok" } else { "err" }, &line[1..])])?)
        }
        Value::Array(items) | Value::Map(items) | Value::Push(items) => {
            let items = items.into_iter().map(|item| to_lua(lua, item)).collect::<mlua::Result<Vec<_>>>()?;
            LuaValue::Table(lua.create_sequence_from(items)?)
        }
    })
}

fn from_lua(value: LuaValue) -> mlua::Result<Value> {
    let status = |table: &Table| table.get::<Option<String>>("ok");
    Ok(match value {
        LuaValue::Integer(number) => Value::Int(number),
        LuaValue::Number(number) => Value::Int(number as i64),
        LuaValue::String(text) => Value::Text(text.to_string_lossy()),
        LuaValue::Table(table) => match status(&table)? {
            Some(status) => line(&format!("+{status}")),
            None => Value::Array(table.sequence_values().map(|item| from_lua(item?)).collect::<mlua::Result<_>>()?),
        },
        _ => Value::Nil,
    })
}
