require('tidemark/admin');
require('tidemark/testing');
require('./two-databases.cjs')(require('tidemark'));
