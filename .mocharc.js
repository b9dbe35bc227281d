// `mocha some.test.js` runs that file alone; a `spec` setting would add every other file to it.
module.exports = { recursive: true, extension: ['test.js'], ignore: ['**/node_modules/**'], timeout: 30000 };
