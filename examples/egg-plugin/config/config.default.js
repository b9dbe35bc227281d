exports.flags = {
  /** The flag server. Required. */
  url: '',
  /** The flags that `app.flags.current(name)` can read without waiting. */
  follow: [],
};
