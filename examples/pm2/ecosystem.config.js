// npx pm2 start examples/pm2/ecosystem.config.js, then npx pm2 reload orders
module.exports = {
  apps: [
    {
      name: 'orders',
      script: `${__dirname}/server.js`,
      exec_mode: 'cluster',
      instances: 4,
      // An old worker is stopped only once its replacement says that it is ready, and then has time to hand over.
      wait_ready: true,
      listen_timeout: 10000,
      kill_timeout: 10000,
    },
  ],
};
