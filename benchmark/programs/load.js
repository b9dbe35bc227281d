// Times what a program pays at start-up. It must load nothing else, or the library would find its modules loaded.
const { EventEmitter } = require('node:events');

class Greeter extends EventEmitter {
  async greet(name) {
    return `hello ${name}`;
  }
}

exports.require = library => {
  const start = performance.now();
  require(library);
  return performance.now() - start;
};

exports.firstAnswer = async (library, port) => {
  const start = performance.now();
  const answer = await require(library)(Greeter, { port }).create().greet('world');
  if (answer !== 'hello world') throw new Error(`wrong answer: ${answer}`);
  return performance.now() - start;
};
