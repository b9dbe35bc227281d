const conformance = require('./conformance');
const { filePlace } = require('./support');

conformance('a file: store', filePlace);
conformance('a memory: store', () => ({ url: 'memory:' }), { oneProcess: true });
