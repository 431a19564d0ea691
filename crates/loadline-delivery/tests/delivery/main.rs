mod receiver;
mod signatures;
