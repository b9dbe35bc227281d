module.exports = require('./lib/boot');
