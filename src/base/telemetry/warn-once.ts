import type { Logger } from '../core/logger.js'

/** A handler or a command chooses the topics, and could make a new one each time. */
const mostTopics = 20

/** Warns of each topic only the first time. */
export function warningOnce(logger: Logger): (message: string, topic?: string) => void {
  const topics = new Set<string>()
  return (message, topic = message) => {
    if (topics.has(topic) || topics.size >= mostTopics) return
    topics.add(topic)
    logger.warn(message)
  }
}
