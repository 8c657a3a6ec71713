export type LogLevel = 'debug' | 'info' | 'warn' | 'error'

export interface LogMethod {
  (message: string): void
  (fields: object, message?: string): void
}

export type Logger = Readonly<Record<LogLevel, LogMethod>>

const ignore = (): void => {}

/** For a command that uses the server's parts, and whose own report is its only output. */
export const quietLogger: Logger = { debug: ignore, info: ignore, warn: ignore, error: ignore }
