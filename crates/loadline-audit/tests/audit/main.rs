mod receiver;
mod remote;
mod signatures;
