mod answers;
mod comparisons;
mod files;
mod matrices;
mod reading;
mod records;
