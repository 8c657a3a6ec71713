export type LogLevel = 'debug' | 'info' | 'warn' | 'error'

export interface LogMethod {
  (message: string): void
  (fields: object, message?: string): void
}

export type Logger = Readonly<Record<LogLevel, LogMethod>>

/** Where TorchServe's log files go. */
export interface LogFolders {
  readonly logs: string
  /** Undefined if metrics go to no file. */
  readonly metrics: string | undefined
}

/** A handler or a command chooses the topics, and could make a new one each time. */
const maxTopics = 20

/** Warns of each topic only the first time. */
export function warningOnce(logger: Logger): (message: string, topic?: string) => void {
  const topics = new Set<string>()
  return (message, topic = message) => {
    if (topics.has(topic) || topics.size >= maxTopics) return
    topics.add(topic)
    logger.warn(message)
  }
}

const ignore = (): void => {}

/** For a command that uses the server's parts, and whose own report is its only output. */
export const quietLogger: Logger = { debug: ignore, info: ignore, warn: ignore, error: ignore }
