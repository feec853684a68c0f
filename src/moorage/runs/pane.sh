# usage: pane.sh FOLDER TOKEN COMMAND…
# The process of a run's pane. It lives as long as the agent, and records how the agent exited. tmux's own record is
# unreliable: when built with utempter, it can miss one child's exit until the next child exits.
folder=$1 token=$2
shift 2
exec 3<&0
"$@" <&3 3<&- &
agent=$! cut=
trap '' INT QUIT
trap 'cut=cut woken=1; kill -HUP $agent; kill -CONT $agent' HUP
trap 'cut=cut woken=1; kill -TERM $agent' TERM
exec 2>/dev/null
until
    woken=
    wait $agent
    status=$?
    [ -z "$woken" ]
do :; done
trap '' HUP
/bin/sh "$folder/hook.sh" Exit "$status $cut" "$token" </dev/null >/dev/null 3<&-
exit $status
