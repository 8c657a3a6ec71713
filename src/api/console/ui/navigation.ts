// Which page is open.

import { useEffect, useState } from 'preact/hooks'

export const sections = {
  models: 'Models',
  workflows: 'Workflows',
  jobs: 'Jobs',
  deployments: 'Deployments',
} as const

export type Section = keyof typeof sections

/** It is kept in the URL's fragment, so the server has only one page to serve. */
export interface PageId {
  readonly section: Section
  readonly name: string | undefined
}

export function linkTo(section: Section, name?: string): string {
  return name === undefined ? `#/${section}` : `#/${section}/${encodeURIComponent(name)}`
}

export function usePageId(): PageId {
  const [hash, setHash] = useState(location.hash)
  useEffect(() => {
    const follow = (): void => setHash(location.hash)
    addEventListener('hashchange', follow)
    follow()
    return () => removeEventListener('hashchange', follow)
  }, [])
  const [, section = '', name] = hash.split('/')
  if (!isSection(section)) return { section: 'models', name: undefined }
  return { section, name: name ? decoded(name) : undefined }
}

function isSection(text: string): text is Section {
  return Object.hasOwn(sections, text)
}

function decoded(text: string): string {
  try {
    return decodeURIComponent(text)
  } catch {
    return text
  }
}
