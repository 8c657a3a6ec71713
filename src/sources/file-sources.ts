import type { FileSources } from '../core/model-package.js'
import { locate, unsupportedScheme } from './locate.js'
import { Opening, type SourceSettings } from './opening.js'
import { modelKind, type SourceKind } from './store.js'

const fileKind: SourceKind = {
  ...modelKind,
  otherSchemes: ['s3'],
  notFound: (url) => `File not found at: ${url}`,
}

export function createFileSources(settings: SourceSettings): FileSources {
  return (url, signal) => {
    const opening = new Opening(url, { namedBy: 'api', signal }, settings, fileKind, undefined)
    return opening.complete(async () => ({ path: await bringHere(opening) }))
  }
}

async function bringHere(opening: Opening): Promise<string> {
  const location = await locate(opening.url, opening)
  switch (location.kind) {
    case 'web':
      return (await import('./web-source.js')).downloadSource(location.url, opening, undefined)
    case 's3':
      return (await import('./s3/s3-source.js')).downloadFromS3(location.url, opening, undefined)
    case 'hub':
      throw unsupportedScheme('hf', opening)
    default:
      return location.path
  }
}
