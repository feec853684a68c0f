# Called by an agent with an event's name, and its JSON on stdin; and by pane.sh with "Exit", when the agent has ended.
# It prints nothing, and waits for nothing.
umask 077
cd "${0%/*}" || exit 0
if [ "$1" = Exit ]; then
    echo "$2" >"exit.$3"
else
    cat >"new.$$"
    case $1 in
    SessionStart) printf '%s\n' "$(tr -d '\n' <"new.$$")" >>sessions ;;
    UserPromptSubmit)
        [ -e first-prompt ] || ln "new.$$" first-prompt
        ln -f "new.$$" last-prompt
        ;;
    esac
    mv -f "new.$$" last
fi
case $1 in
Stop | StopFailure | Interrupt | Exit) [ -e keep.sh ] && /bin/sh keep.sh </dev/null & ;;
esac
exit 0
