const conformance = require('./conformance');
const { filePlace, mpmPlace } = require('./support');

conformance('a mesh in a folder', filePlace);
conformance('a mesh with no storage', mpmPlace, { hasQueues: false });
