import type { ComponentChildren } from 'preact'
import { useEffect } from 'preact/hooks'
import { linkTo, type Section, sections } from '../place.js'

interface FrameProps {
  readonly title: string
  /** It stands beside the title. */
  readonly aside?: ComponentChildren
  readonly children: ComponentChildren
}

export function Page({ title, parent, aside, children }: FrameProps & { parent?: Section }) {
  useEffect(() => {
    document.title = `${title} · ortserve`
  }, [title])
  return (
    <>
      <div class="heading">
        <div>
          {parent && <a href={linkTo(parent)}>All {sections[parent].toLowerCase()}</a>}
          <h1>{title}</h1>
        </div>
        {aside}
      </div>
      {children}
    </>
  )
}

export function Card({ title, aside, children }: FrameProps) {
  return (
    <section class="card" aria-label={title} tabIndex={-1}>
      <div class="heading">
        <h2>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  )
}

/** Leaves out the facts that have no value. */
export function Facts({ facts }: { facts: Readonly<Record<string, ComponentChildren>> }) {
  return (
    <dl class="facts">
      {Object.entries(facts)
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  )
}
