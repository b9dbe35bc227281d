const FlagsClient = require('./flags_client');

/** Runs in the agent and in each worker. `app.cluster` makes the agent lead, and egg closes the client at shutdown. */
module.exports = class Boot {
  constructor(app) {
    this.app = app;
  }

  configDidLoad() {
    const { app } = this;
    app.flags = new FlagsClient({ ...app.config.flags, cluster: app.cluster });
    app.flags.on('error', error => app.coreLogger.error(error));
  }

  async didLoad() {
    await this.app.flags.ready();
  }
};
