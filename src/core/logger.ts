export type LogLevel = 'debug' | 'info' | 'warn' | 'error'

export interface LogMethod {
  (message: string): void
  (fields: object, message?: string): void
}

export type Logger = Readonly<Record<LogLevel, LogMethod>>
