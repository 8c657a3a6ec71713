import { useLayoutEffect, useRef } from 'preact/hooks'
import { forgetKeys, readKey } from './api/client.js'
import { type History, useHistory } from './live/history.js'
import { DeploymentPage } from './pages/deployment.js'
import { DeploymentsPage } from './pages/deployments.js'
import { JobsPage } from './pages/jobs.js'
import { ModelPage, ModelsPage } from './pages/models.js'
import { SignIn } from './pages/sign-in.js'
import { WorkflowPage } from './pages/workflow.js'
import { WorkflowsPage } from './pages/workflows.js'
import { Badge, Contained, ErrorNotice } from './parts/frames.js'
import { linkTo, type Place, type Section, sections, usePlace } from './place.js'

export function App() {
  const place = usePlace()
  const { value: history, error } = useHistory()
  const isLocked = error?.wantsKey ?? false
  const address = linkTo(place.section, place.name)
  const main = useRef<HTMLElement>(null)
  const hasMoved = useRef(false)

  // As after a real link, reading and tabbing start at the new page's top.
  useLayoutEffect(() => {
    const field = isLocked ? main.current?.querySelector('input') : undefined
    if (hasMoved.current) (field ?? main.current)?.focus({ preventScroll: true })
    hasMoved.current = true
    scrollTo(0, 0)
  }, [address, isLocked])

  return (
    <>
      <header>
        <span class="brand">
          <img src="icon.svg" alt="" />
          ortserve
        </span>
        {!isLocked && <Navigation current={place.section} />}
        <span class="session">
          {!isLocked && (history || error) && <Badge state={error ? 'offline' : 'live'} />}
          {!isLocked && readKey('management') && (
            <button type="button" onClick={signOut}>
              Sign out
            </button>
          )}
        </span>
      </header>
      <main ref={main} tabIndex={-1}>
        {isLocked ? <SignIn /> : <ErrorNotice error={error} />}
        {/* Hidden and not removed, so that a key's expiry loses no form. */}
        {history && (
          <div key={address} class="page" hidden={isLocked}>
            <Contained>{pageAt(place, history)}</Contained>
          </div>
        )}
      </main>
    </>
  )
}

function Navigation({ current }: { current: Section }) {
  return (
    <nav aria-label="Sections">
      {(Object.keys(sections) as Section[]).map((section) => (
        <a key={section} href={linkTo(section)} aria-current={section === current && 'page'}>
          {sections[section]}
        </a>
      ))}
    </nav>
  )
}

function pageAt({ section, name }: Place, history: History) {
  switch (section) {
    case 'models':
      return name ? <ModelPage name={name} history={history} /> : <ModelsPage history={history} />
    case 'workflows':
      if (name === undefined) return <WorkflowsPage history={history} />
      return <WorkflowPage name={name} history={history} />
    case 'jobs':
      return <JobsPage />
    case 'deployments':
      return name ? <DeploymentPage id={name} /> : <DeploymentsPage />
  }
}

/** The reload also drops all that was read with the keys. */
function signOut(): void {
  forgetKeys()
  location.reload()
}
