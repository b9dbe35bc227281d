const { Child } = require('../support/processes');

/** A child that serves an object of named commands, `close` among them. */
class Puppet extends Child {
  call(command, ...args) {
    return this.run((commands, name, ...rest) => commands[name](...rest), command, ...args);
  }

  /** Resolves to the exit code, which comes only once the child holds no more handles. */
  async close() {
    await this.call('close');
    return this.finish();
  }
}

module.exports = { Puppet };
