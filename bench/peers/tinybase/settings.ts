/** With the default of one second, a new replica gives up before a store of this size arrives. */
export const REQUEST_TIMEOUT_SECONDS = 60;
