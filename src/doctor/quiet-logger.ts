import type { Logger } from '../core/logger.js'

const ignore = (): void => {}

/** The report is the only output, so the server's parts log nothing while they are tried. */
export const quietLogger: Logger = { debug: ignore, info: ignore, warn: ignore, error: ignore }
