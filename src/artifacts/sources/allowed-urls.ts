import { ServeError } from '../../base/core/errors.js'
import { redactUrl } from '../../base/formats/redact.js'
import type { Opening } from './opening.js'

/**
 * Holds a client of the API to `allowed_urls`. The patterns see the URL as it will be fetched, so
 * that credentials, backslashes and encoded dots cannot make one host or folder look like another.
 */
export function requireAllowed(url: URL, opening: Opening): void {
  const { options, settings, shownUrl, kind } = opening
  if (options.namedBy === 'operator' || isAllowed(url, settings.allowedUrls)) return
  throw new ServeError(
    kind.notFoundCode,
    `Given URL ${shownUrl} does not match any allowed URL(s)`,
    `It leads to ${redactUrl(url)}. To allow that, add a pattern for it to allowed_urls.`,
  )
}

export function isAllowed(url: URL, patterns: readonly RegExp[]): boolean {
  const bare = Object.assign(new URL(url), { username: '', password: '', hash: '' }).href
  const spellings = [bare, bare.replaceAll('%20', ' ')]
  return patterns.some((pattern) => spellings.some((text) => pattern.test(text)))
}
